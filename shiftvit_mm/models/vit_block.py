"""ViT's block. Tokens are (N, tokens, C); after a merge, `sizes` counts the patches in each."""

from torch import Tensor, nn

from ..ops.token_attention import attend
from ..ops.token_merging import merge_tokens, size_bias
from .arguments import Config
from .layers import DropPath, Linear, Mlp, apply_norm, build_norm
from .removable_attention import AttentionBlock


def norm_tokens(norm: nn.Module, tokens: Tensor) -> Tensor:
    return apply_norm(norm, tokens.unsqueeze(1)).squeeze(1)


class Attention(nn.Module):
    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = Linear(channels, 3 * channels)
        self.proj = Linear(channels, channels)

    def forward(self, x: Tensor, sizes: Tensor | None, first_only: bool) -> tuple[Tensor, Tensor]:
        """Return the result for all tokens or the first, and every token's keys by head."""
        query, key, value = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        bias = None if sizes is None else size_bias(sizes).to(query.dtype)
        return self.proj(
            attend(query.narrow(2, 0, 1) if first_only else query, key, value, bias)
        ), key


class VitBlock(AttentionBlock):
    """Merges `merges` pairs of tokens between the attention and the MLP."""

    def __init__(
        self,
        channels: int,
        heads: int,
        mlp_ratio: float,
        norm_cfg: Config,
        act_cfg: Config,
        drop_path_rate: float,
    ) -> None:
        super().__init__()
        self.norm1 = build_norm(norm_cfg, channels)
        self.attn = Attention(channels, heads)
        self.norm2 = build_norm(norm_cfg, channels)
        self.mlp = Mlp(channels, mlp_ratio, act_cfg)
        self.drop_path = DropPath(drop_path_rate)
        self.merges = 0
        self.class_token_only = False

    def forward(self, x: Tensor, sizes: Tensor | None) -> tuple[Tensor, Tensor | None]:
        keys = None

        def branch(_: Tensor) -> Tensor:
            nonlocal keys
            attended, keys = self.attn(norm_tokens(self.norm1, x), sizes, self.class_token_only)
            return self.drop_path(attended)

        y = self.add_attention(x.narrow(1, 0, 1) if self.class_token_only else x, branch)
        if self.merges and keys is not None:
            y, sizes = merge_tokens(y, sizes, keys.mean(1), self.merges)
        return y + self.drop_path(self.mlp(norm_tokens(self.norm2, y))), sizes

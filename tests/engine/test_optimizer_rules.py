from mmengine.optim import build_optim_wrapper

from shiftvit_mm.models.build import build_model
from shiftvit_mm.utils.config_files import load_config


def test_a_backbone_multiplier_composes_with_the_decay_rules(quick_config, capsys):
    keys = {"backbone": dict(lr_mult=0.5), "backbone.layers.3": dict(decay_mult=2), "typo": {}}
    cfg = load_config(quick_config("detection"), {"optim_wrapper.paramwise_cfg.custom_keys": keys})
    model = build_model(cfg)

    groups = build_optim_wrapper(model, cfg.optim_wrapper).optimizer.param_groups

    by_tensor = {p: (g["lr"], g["weight_decay"]) for g in groups for p in g["params"]}
    settings = {name: by_tensor[parameter] for name, parameter in model.named_parameters()}
    assert settings["backbone.norm3.weight"] == (1e-3, 0)
    assert settings["backbone.layers.0.blocks.0.mlp.fc1.weight"] == (1e-3, 0.05)
    assert settings["backbone.layers.3.blocks.0.mlp.fc1.weight"] == (1e-3, 0.1)
    assert settings["rpn_head.rpn_conv.weight"] == (2e-3, 0.05)
    assert len(groups) == 4
    assert groups[0]["fused"]
    assert "'typo' matches no parameter" in capsys.readouterr().err

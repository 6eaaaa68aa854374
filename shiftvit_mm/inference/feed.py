"""Read and resize the next few images on several threads."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import torch

from ..errors import UserError
from .base import BATCH_BYTES, Origin, Prepared, Result
from .inputs import InputFile, Read

if TYPE_CHECKING:
    from .predictor import Predictor

_MOST_THREADS = 8


def results_for(
    predictor: "Predictor", files: Sequence[InputFile], failures: dict[InputFile, str]
) -> Iterator[tuple[InputFile, Origin, Result]]:
    """Yield the results in order. Why a file could not be read goes into `failures`."""
    threads = min(torch.get_num_threads(), _MOST_THREADS)
    # On the CPU the model needs every core, and its threads would spin while a reader holds one.
    take_turns = predictor.model.data_preprocessor.device.type == "cpu"
    reading: deque[tuple[InputFile, Origin, Future[Callable[[], Prepared]]]] = deque()
    in_model: deque[tuple[InputFile, Origin]] = deque()

    def sources() -> Iterator[tuple[InputFile, Origin, Read]]:
        for file in files:
            try:
                for origin, read in file.images(predictor.choices):
                    yield file, origin, read
            except UserError as error:
                failures[file] = str(error)

    def load(file: InputFile, read: Read) -> Callable[[], Prepared]:
        """Do a reader's share of the work, and return the rest."""
        finish = partial(predictor.prepare, read(), file.path)
        if take_turns:
            # A torch call here would start more OpenMP threads, which slows the model's own.
            return finish
        image = finish()
        return lambda: image

    def prepared(pool: ThreadPoolExecutor) -> Iterator[Prepared]:
        remaining, ahead = sources(), 1
        while True:
            if not (take_turns and reading):
                for file, origin, read in islice(remaining, max(ahead - len(reading), 0)):
                    reading.append((file, origin, pool.submit(load, file, read)))
                if take_turns:
                    wait([future for *_, future in reading])
            if not reading:
                return
            file, origin, future = reading.popleft()
            try:
                image = future.result()()
            except UserError as error:
                failures[file] = str(error)
                continue
            ahead = min(max(predictor.batch_size, threads), 1 + BATCH_BYTES // image.rgb.nbytes)
            in_model.append((file, origin))
            yield image

    with ThreadPoolExecutor(threads) as pool:
        for result in predictor.run(prepared(pool)):
            yield *in_model.popleft(), result

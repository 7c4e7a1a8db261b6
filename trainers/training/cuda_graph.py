"""A training step as a CUDA graph. Launching its hundreds of kernels one by one takes longer than running them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import torch
from torch import Tensor, nn

from aoa.trainers.batching.crop_sampler import Batch


@contextmanager
def _capture_graph(graph: torch.cuda.CUDAGraph) -> Iterator[None]:
    """Capture into `graph`. If CUDA aborts, reset the stream, generator and allocator, which torch leaves capturing."""
    stream, pool = torch.cuda.current_stream(), torch.cuda.graph_pool_handle()
    generator = torch.cuda.default_generators[stream.device_index]
    random_state = generator.clone_state()
    try:
        with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):  # other threads may use the GPU
            yield
    except RuntimeError:
        torch.cuda.set_stream(stream)
        generator.graphsafe_set_state(random_state)
        with suppress(RuntimeError):  # torch may already have ended the allocation
            torch._C._cuda_endAllocateToPool(stream.device_index, pool)
            torch._C._cuda_releasePool(stream.device_index, pool)
        raise


class CapturedStep:
    """A training step that is captured once and replayed on each call.

    Args:
        run_step: Maps a batch and a learning rate to the loss, and updates the weights. It must not synchronize
            with the GPU, and its control flow must be the same for every batch.
        batch: An example that gives the shapes and the device of the graph's inputs.
        batch_norms: The layers whose running statistics `run_step` updates.
    """

    def __init__(
        self, run_step: Callable[[Batch, Tensor], Tensor], batch: Batch, batch_norms: Sequence[nn.BatchNorm2d]
    ) -> None:
        self._static_batch = Batch(*map(torch.empty_like, batch))
        self._learning_rate, self._norm_momentum = batch.images.new_zeros(()), batch.images.new_zeros(())
        self._graph, self._replay_finished = torch.cuda.CUDAGraph(), torch.cuda.Event()
        # A layer's momentum would be captured as a constant, so it is set to 1 and the graph interpolates instead.
        statistics = [
            buffer for norm in batch_norms for buffer in (norm.running_mean, norm.running_var) if buffer is not None
        ]
        for norm in batch_norms:
            norm.momentum = 1.0
        with _capture_graph(self._graph):
            previous = torch.cat(statistics) if statistics else None
            self._loss = run_step(self._static_batch, self._learning_rate)
            if previous is not None:
                updated = previous.lerp_(torch.cat(statistics), self._norm_momentum)
                torch._foreach_copy_(statistics, updated.split(list(map(len, statistics))))

    def __call__(self, batch: Batch, learning_rate: float, norm_momentum: float) -> Tensor:
        """Replay the step on `batch` with `learning_rate` and the batch norms' `norm_momentum`. Return the loss."""
        for destination, source in zip(self._static_batch, batch, strict=True):
            destination.copy_(source)
        self._learning_rate.fill_(learning_rate)
        self._norm_momentum.fill_(norm_momentum)
        self._graph.replay()
        # The host runs at most one step ahead, which saturates the GPU and keeps the deadline check accurate.
        self._replay_finished.synchronize()
        self._replay_finished.record()
        return self._loss.clone()

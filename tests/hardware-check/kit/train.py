"""Training steps in PyTorch. It pauses with a full cache, and again after emptying that."""

import workload

try:
    import torch
except ImportError as error:
    workload.cannot_run(f"PyTorch cannot be imported: {error}")

WIDTH, LAYERS, BATCH, STEPS = 2048, 6, 8192, 3


def pause(loss: float) -> None:
    torch.cuda.synchronize()
    plain = [it for it in torch.cuda.memory_snapshot() if not it.get("is_expandable")]
    workload.pause(
        torch.cuda.memory_reserved(),
        torch.cuda.max_memory_reserved(),
        [(segment["address"], segment["total_size"]) for segment in plain],
        loss,
    )


def step(model: torch.nn.Module, optimiser: torch.optim.Optimizer) -> float:
    batch = torch.randn(BATCH, WIDTH, device="cuda")
    optimiser.zero_grad()
    loss = (model(batch) - batch).square().mean()
    loss.backward()
    optimiser.step()
    return loss.item()


def main() -> None:
    if not torch.cuda.is_available():
        workload.cannot_run(f"PyTorch {torch.__version__} finds no GPU")
    torch.manual_seed(0)
    layers = [torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.GELU()) for _ in range(LAYERS)]
    model = torch.nn.Sequential(*layers).cuda()
    optimiser = torch.optim.AdamW(model.parameters())
    losses = [step(model, optimiser) for _ in range(STEPS)]
    pause(losses[-1])
    torch.cuda.empty_cache()
    pause(losses[-1])


main()

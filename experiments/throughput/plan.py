"""Which work is compared on which hardware."""

from pathlib import Path

from experiments.throughput.work import Job

# Model, image size, batch, images. The first three get every task and every line.
SHAPES = {
    "cpu": [
        ("resnet18", 128, 32, 1024),
        ("resnet50", 224, 32, 128),
        ("densenet121", 160, 32, 256),
        ("resnet18", 224, 8, 256),
        ("resnet50", 160, 8, 256),
        ("densenet121", 224, 8, 256),
        ("resnet18", 96, 128, 1024),
    ],
    "gpu": [
        ("resnet50", 224, 256, 4096),
        ("resnet18", 224, 32, 4096),
        ("densenet121", 224, 128, 4096),
        ("resnet50", 224, 32, 4096),
        ("resnet18", 224, 256, 4096),
        ("densenet121", 224, 32, 4096),
    ],
    "families": [
        ("alexnet", 224, 32, 256),
        ("vgg19", 96, 8, 256),
        ("googlenet", 160, 16, 256),
        ("inception_v3", 171, 16, 256),
        ("inception_v4", 139, 8, 256),
        ("senet154", 96, 8, 256),
        ("mobilenetv2_100", 160, 32, 256),
        ("efficientnet_b0", 160, 16, 256),
        ("convnext_tiny", 128, 16, 256),
        ("vit_small_patch14_dinov2", 126, 16, 256),
    ],
    "tiny": [("resnet18", 32, 4, 32)],
}
_MAIN = 3
_ALL_LINES = ("device", "bare", "files")

type Comparison = list[Job]  # Both sides of one task on one shape.


def comparisons(name: str, on_gpu: bool) -> list[Comparison]:
    shapes = SHAPES[name]
    tasks = {"training": shapes}
    if name != "families":
        tasks |= {"inference": shapes[:_MAIN] if on_gpu else shapes, "spil": shapes[:_MAIN]}
    settings = _on_gpu if on_gpu else _on_cpu
    return [
        [
            Job(*shape, task, *setting)
            for setting in settings(task, index + _MAIN * (name == "families"))
        ]
        for task, own in tasks.items()
        for index, shape in enumerate(own)
    ]


def _on_gpu(task: str, index: int) -> list[tuple]:
    if task != "training":
        theirs = ["bfloat16", "compiled"] if task == "inference" else ["bfloat16"]
        return [("ours", "auto"), *(("pytorch", setting) for setting in theirs)]
    return [
        ("ours", "auto", ("device",)),
        *[("ours", "auto", ("files",))] * (index in (0, 1, 4)),
        ("pytorch", "bfloat16", _ALL_LINES[:2]),
        ("pytorch", "compiled", _ALL_LINES),
    ]


def _on_cpu(task: str, index: int) -> list[tuple]:
    # Without instructions for it, bfloat16 is many times slower than float32.
    precisions = ["float32", *["bfloat16"] * has_bfloat16()]
    # Inductor takes minutes a model to compile for a CPU.
    compiled = [("pytorch", "compiled")] * (index == 0 and task != "spil")
    if task != "training":
        return [("ours", "auto"), *(("pytorch", name) for name in precisions), *compiled]
    lines = _ALL_LINES if index < _MAIN else ("bare",)
    return [
        ("ours", "auto", ("device",)),
        *[("ours", "auto", ("files",))] * (index == 0),
        *(("pytorch", name, lines) for name in precisions),
        *compiled,
    ]


def has_bfloat16() -> bool:
    return "avx512_bf16" in Path("/proc/cpuinfo").read_text()

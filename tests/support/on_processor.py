"""Run by test_processors in a process of its own, since Numba and torch choose their instructions as they load.

python -m tests.support.on_processor OUT SHARDS [--arm]
"""

import re
import sys
from pathlib import Path

from tests.support.caches import pipeline


def four_stages(out, shards):
    cache = out / "cache"
    pipeline("label", "--shards", shards, "--cache", cache)
    pipeline("cache-evl", "--shards", shards, "--cache", cache, "--evidence-only")
    pipeline("fit-binner", "--cache", cache, "--no-holdout")
    for head in ("scout", "sightline", "vin-v2"):
        pipeline("train-from-cache", "--cache", cache, "--head", head, "--out", out / head, "--epochs", 1)


def compile_for_arm():
    """Every kernel that this process has compiled, again, to machine code for two Arm processors.

    It needs NUMBA_OPT=0, since optimising for this processor would put its own instructions into the code.
    """
    from llvmlite import binding
    from numba.core.dispatcher import Dispatcher

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    modules = [module for module in sys.modules.values() if "/models/" in (getattr(module, "__file__", "") or "")]
    kernels = {value for module in modules for value in vars(module).values() if isinstance(value, Dispatcher)}
    for triple, processor in (("aarch64-linux-gnu", "neoverse-n1"), ("arm64-apple-macosx", "apple-m1")):
        machine = binding.Target.from_triple(triple).create_target_machine(processor)
        for kernel in (kernel for kernel in kernels if kernel.targetoptions.get("nogil")):
            for code in kernel.inspect_llvm().values():
                module = binding.parse_assembly(re.sub(r"^target .*$", "", code, flags=re.MULTILINE))
                module.triple, module.data_layout = triple, str(machine.target_data)
                passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=3))
                passes.getModulePassManager().run(module, passes)
                if re.search(r"\.4s\b", machine.emit_assembly(module)):
                    print(f"{processor} {kernel.__name__} uses NEON")


if __name__ == "__main__":
    four_stages(Path(sys.argv[1]), sys.argv[2])
    if "--arm" in sys.argv:
        pipeline("synth", "--out", Path(sys.argv[1], "flat"), "--scenes", 1, "--snippets", 1, "--edge-length", 2)
        compile_for_arm()

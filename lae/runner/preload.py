"""What the fork server imports before it forks the workers."""

import gc
import importlib

gc.disable()  # collecting during the imports takes a fifth of their time, and frees nothing
for _module in ("lae.engine.loop", "lae.runner.workers", "PIL.PngImagePlugin", "threadpoolctl", "hydra"):
    importlib.import_module(_module)
gc.freeze()
gc.enable()

# Fades the backbone's `diluted_attention` out, and ends the run by writing slim.pth.
custom_hooks = [dict(type="shiftvit_mm.DilutionHook", decay="linear", end=0.75, compensate=True)]

env_cfg = dict(
    mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0),
    dist_cfg=dict(backend="nccl"),
)
randomness = dict(seed=0)
# A GPU holds as many images as fit, unless you set train_dataloader.batch_size yourself.
fit_batch_to_memory = True
save_every_minutes = 15
load_from = None
resume = False
val_cfg = dict()
test_cfg = dict()

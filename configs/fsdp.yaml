# One machine; weights, gradients and optimiser state are sharded over its GPUs. entailed shards
# each decoder layer with torch's FSDP2 and reads none of Accelerate's other fsdp_* keys.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
fsdp_config:
  fsdp_version: 2
  fsdp_reshard_after_forward: true
num_machines: 1
num_processes: 2

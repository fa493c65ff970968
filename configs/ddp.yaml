# One machine, a whole copy of the model on each GPU:
#   accelerate launch --config_file configs/ddp.yaml --num_processes 8 -m entailed run llm-inverse
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2

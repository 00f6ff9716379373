"""What the NVIDIA Container Toolkit reads from a container, and CUDA from a program's environment."""

NVIDIA_DEVICES = "NVIDIA_VISIBLE_DEVICES"
GPU_VARIABLE = "CUDA_VISIBLE_DEVICES"

# The toolkit makes a CDI spec for devices of this kind on the spot, so it needs none on disk.
AUTOMATIC_KIND = "runtime.nvidia.com/gpu"

# Other ways of asking it for GPUs. Where one is turned on, it comes before NVIDIA_VISIBLE_DEVICES.
CDI_DOMAIN = "nvidia.cdi.k8s.io"  # of annotations
DEVICE_LIST_FOLDER = "nvidia-container-devices"  # in /var/run, where a mount's name names a GPU
SWARM_VARIABLES = ("DOCKER_RESOURCE_GPU", "DOCKER_RESOURCE_NVIDIA-GPU")

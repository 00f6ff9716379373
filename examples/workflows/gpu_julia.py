"""Times a matrix product in Julia, on the CPU and on a GPU. It has not been run, since the tests have no CUDA.jl."""

from aliquot.flow import julia, workflow

SCRIPT = """
using CUDA

println("CPU")
x = rand(Float32, side, side)
@time x * x
@time x * x

println("GPU")
x = CUDA.rand(Float32, side, side)
@time CUDA.@sync x * x
@time CUDA.@sync x * x

CUDA.versioninfo()
"""
run_julia = julia("run_julia", SCRIPT, project="julia_env", labels="gpu", debug=True, memory="8Gi", time="10m")


@workflow
def main(size: int = 5000):
    run_julia(side=size)

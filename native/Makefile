# Builds the C libraries into OUT. Installing the Python package runs this through hatch_build.py.
# Only the command line moves it. OUT is a common name in the environment, where it means something else.
OUT = ../src/aliquot/_native
CFLAGS ?= -O2 -g
FLAGS = -std=gnu11 -D_GNU_SOURCE -Iinclude -Wall -Wextra -Wshadow -fPIC -fvisibility=hidden -shared -pthread
LINK = $(CC) $(FLAGS) $(CFLAGS) $(WERROR) -Wl,-soname,$(@F) -Wl,-Bsymbolic -o $@ $(filter %.c,$^) $(LDFLAGS) -ldl

SIM = sim/machine.c $(wildcard sim/*.h include/*.h)
CANN = libruntime-9.1.so libascendcl-9.1.so libruntime-9.2.so libascendcl-9.2.so libnnopbase.so libopapi.so

all: $(addprefix $(OUT)/, libaliquot-limiter.so libaliquot-inherit.so libaliquot-recorder.so libaliquot-threads.so libsim-control.so libnvidia-ml.so.1 libcuda.so.1 libdcmi.so $(CANN) libdcgm.so.4 libnvperf_dcgm_host.so)

$(OUT)/libaliquot-limiter.so: $(wildcard limiter/*/*.[ch] include/*.h) rebind/rebind.c | $(OUT)
	$(LINK) -Ilimiter/core

$(OUT)/libaliquot-inherit.so: $(wildcard inherit/*.[ch]) include/common.h | $(OUT)
	$(LINK)

# It also loads in a task's container, whose libc may be older, or musl. So it is linked with no libc, and asks for no
# version of any function. libdl.so.2 leads to libc, and before glibc 2.34 has dlsym. musl lacks _FORTIFY_SOURCE's calls.
$(OUT)/libaliquot-recorder.so: $(wildcard recorder/*.[ch] include/*.h) rebind/rebind.c $(filter-out %/job.c,$(wildcard inherit/*)) | $(OUT)
	$(LINK) -Iinherit -U_FORTIFY_SOURCE -fno-delete-null-pointer-checks -Wl,-z,noseparate-code \
	    -nostdlib -lgcc -Wl,--no-as-needed -l:libdl.so.2

$(OUT)/libaliquot-threads.so: threads/pool.c include/common.h | $(OUT)
	$(LINK)

$(OUT)/libsim-control.so: $(wildcard sim/control*.c) sim/mig.c $(SIM) | $(OUT)
	$(LINK)

$(OUT)/libnvidia-ml.so.1: $(wildcard sim/nvml*.c) sim/access.c sim/cgroups.c sim/mig.c sim/activity.c sim/engine.c sim/engine_usage.c $(SIM) | $(OUT)
	$(LINK)

$(OUT)/libcuda.so.1: $(wildcard sim/cuda_*.c) sim/waits.c sim/access.c sim/cgroups.c sim/engine.c $(SIM) | $(OUT)
	$(LINK)

$(OUT)/libdcmi.so: $(wildcard sim/dcmi*.c) sim/access.c sim/npu_access.c sim/engine.c sim/engine_usage.c $(SIM) | $(OUT)
	$(LINK)

# Two releases of CANN, linked as Huawei links them. Until 9.1, libruntime.so's calls to itself can be intercepted, and
# AscendCL is apart from it. From 9.2 on it has AscendCL's code, and its calls are bound. The last -soname counts.
RUNTIME = $(wildcard sim/rt_*.c) sim/waits.c sim/access.c sim/npu_access.c sim/engine.c $(SIM)
ACL = $(wildcard sim/acl_*.c sim/*.h include/*.h)
UNBOUND = $(subst -Wl$(COMMA)-Bsymbolic,,$(LINK))
COMMA = ,
AS_RUNTIME = -Wl,-soname,libruntime.so
AS_ASCENDCL = -Wl,-soname,libascendcl.so -Wl,-rpath,'$$ORIGIN' $(filter %.so,$^)

$(OUT)/libruntime-9.1.so: $(RUNTIME) | $(OUT)
	$(UNBOUND) $(AS_RUNTIME)

$(OUT)/libascendcl-9.1.so: sim/ascendcl.c $(ACL) $(OUT)/libruntime-9.1.so
	$(LINK) $(AS_ASCENDCL)

$(OUT)/libruntime-9.2.so: $(RUNTIME) $(ACL) | $(OUT)
	$(LINK) $(AS_RUNTIME)

$(OUT)/libascendcl-9.2.so: sim/ascendcl.c include/acl_calls.h $(OUT)/libruntime-9.2.so
	$(LINK) $(AS_ASCENDCL)

$(OUT)/libnnopbase.so: sim/nnopbase.c sim/aclnn.h include/common.h | $(OUT)
	$(LINK)

$(OUT)/libopapi.so: sim/opapi.c sim/aclnn.h $(OUT)/libruntime-9.1.so
	$(LINK) -Wl,-rpath,'$$ORIGIN' $(filter %.so,$^)

$(OUT)/libdcgm.so.4: $(wildcard sim/dcgm*.c) sim/activity.c sim/engine.c sim/engine_usage.c $(SIM) | $(OUT)
	$(LINK)

$(OUT)/libnvperf_dcgm_host.so: sim/nvperf.c include/common.h | $(OUT)
	$(LINK)

$(OUT):
	mkdir -p $@

.PHONY: all

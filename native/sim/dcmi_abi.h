/* The part of DCMI's binary interface that the simulator serves. Sizes and offsets are those of Huawei's header. */
#ifndef SIM_DCMI_ABI_H
#define SIM_DCMI_ABI_H

#include <stddef.h>
#include <stdint.h>

enum {
    DCMI_OK = 0,
    DCMI_BAD_ARGUMENT = -8001,
    DCMI_NOT_PERMITTED = -8002,
    DCMI_INTERNAL = -8005,
    DCMI_BAD_DEVICE_ID = -8007,
    DCMI_NO_DEVICE = -8008,
    DCMI_IOCTL_FAILED = -8009,
    DCMI_NOT_READY = -8012,
    DCMI_NOT_IN_CONTAINER = -8013,
    DCMI_FILE_FAILED = -8014,
    DCMI_OCCUPIED = -8020,
    DCMI_NOT_CONFIGURED = -8023,
    DCMI_UNSUPPORTED = -8255,
};
enum {
    DCMI_VDIE = 1,
    DCMI_DDIE = 2,
    DCMI_VNPU_COMMANDS = 52,
    DCMI_QUERY_VNPU = 0,
    DCMI_QUERY_TOTAL = 1,
    DCMI_QUERY_FREE = 2
};
enum { DCMI_QUERY_ACTIVITY = 5, DCMI_ECC_OF_HBM = 2, DCMI_AI_CORE_CLOCK = 7 };
enum { DCMI_USE_AI_CORE = 2, DCMI_USE_HBM = 6, DCMI_USE_VECTOR = 12, DCMI_USE_OVERALL = 13 };
enum { DCMI_DIES_TOGETHER = 0, DCMI_DIES_APART = 1, DCMI_MAX_PROCESSES = 64 };
enum { DCMI_CHIP_COMMANDS = 12, DCMI_QUERY_SUPER_POD = 1 };
enum { DCMI_VNIC_PORT = 0, DCMI_ROCE_PORT = 1, DCMI_IPV4 = 0, DCMI_IPV6 = 1 };
#define DCMI_AUTOMATIC 0xFFFFFFFFu
#define DCMI_NO_GROUP 0xFFFFFFFFu

struct chip_info {
    char type[32], name[32], version[32];
    uint32_t ai_cores;
};

struct chip_info_v2 {
    struct chip_info basic;
    char variant[32];
};

struct hbm_info {
    uint64_t size_mib;
    uint32_t mhz;
    uint64_t used_mib;
    int32_t celsius;
    uint32_t bandwidth_percent;
};

struct memory_info {
    uint64_t size_mib, available_mib;
    uint32_t mhz;
    uint64_t huge_pages[3];
    uint32_t percent;
    uint8_t reserved[60];
};

struct pcie_info {
    uint32_t vendor, subvendor, device, subdevice, domain, bus, slot, function;
    uint8_t reserved[32];
};

/* Huawei's cluster tools declare two more counts than its driver does. */
struct ecc_info {
    uint32_t enabled, counts[6];
};

struct process_info {
    int32_t pid;
    uint64_t memory_bytes;
};

struct utilization_info {
    uint32_t cube, vector, ai_core, overall, reserved[8];
};

/* Each is the least, the most and the mean. */
struct pcie_bandwidth {
    int32_t window_ms;
    uint32_t tx_posted[3], tx_non_posted[3], tx_completions[3], latency[3], rx_posted[3], rx_non_posted[3],
        rx_completions[3];
};

struct hccs_bandwidth {
    int32_t window_ms;
    double total_tx, total_rx, tx[16], rx[16];
};

struct ip_address {
    uint8_t bytes[16]; /* in network order; IPv4 has the first four */
    uint32_t type;
};

struct super_pod_info {
    uint32_t super_device, size, id, server, chassis, type, reserved[6];
};

struct resources {
    uint64_t tokens[3];
    uint32_t group;
    uint8_t base_reserved[36];
    float ai_cores, vector_cores;
    uint16_t engines[8];
    uint64_t memory_mib;
    uint32_t ids[4];
    uint16_t other_cpus[3], ai_cpus, control_slots;
    uint32_t ai_core_percent;
    uint64_t total_kib, free_kib;
    uint8_t reserved[16];
    float media[14];
};

struct vnpu_query {
    uint32_t id, padding;
    char name[16];
    uint32_t status, container_used, function, unfilled_group; /* The driver fills resources.group only. */
    uint64_t container;
    struct resources resources;
};

struct total_query {
    uint32_t count, ids[32], groups, group_bitmap;
    struct resources resources;
};

struct free_query {
    uint32_t groups, group_bitmap;
    struct resources resources;
};

struct create_in {
    uint32_t id, group;
    char template[32];
    uint8_t reserved[64];
};

struct create_out {
    uint32_t id, pcie[3], group;
    uint8_t reserved[32];
};

_Static_assert(sizeof(struct chip_info) == 100 && sizeof(struct hbm_info) == 32, "");
_Static_assert(sizeof(struct memory_info) == 112 && offsetof(struct memory_info, percent) == 48, "");
_Static_assert(offsetof(struct resources, memory_mib) == 64 + 24 && offsetof(struct resources, ai_cpus) == 64 + 54, "");
_Static_assert(sizeof(struct vnpu_query) == 264 && offsetof(struct vnpu_query, resources) == 48, "");
_Static_assert(sizeof(struct total_query) == 360 && offsetof(struct total_query, resources) == 144, "");
_Static_assert(sizeof(struct free_query) == 224 && sizeof(struct create_in) == 104, "");
_Static_assert(sizeof(struct create_out) == 52 && offsetof(struct vnpu_query, resources.ai_core_percent) == 172, "");
_Static_assert(sizeof(struct pcie_info) == 64 && sizeof(struct ecc_info) == 28 && sizeof(struct process_info) == 16,
               "");
_Static_assert(sizeof(struct pcie_bandwidth) == 88 && sizeof(struct hccs_bandwidth) == 280, "");
_Static_assert(offsetof(struct vnpu_query, resources.group) == 72 && offsetof(struct vnpu_query, unfilled_group) == 36,
               "");
_Static_assert(sizeof(struct chip_info_v2) == 132 && offsetof(struct chip_info_v2, variant) == 100, "");
_Static_assert(sizeof(struct ip_address) == 20 && sizeof(struct super_pod_info) == 48, "");

#endif

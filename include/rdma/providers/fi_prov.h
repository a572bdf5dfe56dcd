/* What a provider gives the library, and how it reads its settings. See fi_provider(3). */
#ifndef FI_PROV_H
#define FI_PROV_H

#include <rdma/fabric.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fi_provider {
    uint32_t version;          /* its own */
    uint32_t fi_version;       /* of the API that it was written to */
    struct fi_context context; /* the library's to use */
    const char* name;
    int (*getinfo)(uint32_t version, const char* node, const char* service, uint64_t flags, const struct fi_info* hints,
                   struct fi_info** info);
    int (*fabric)(struct fi_fabric_attr* attr, struct fid_fabric** fabric, void* context);
    void (*cleanup)(void);
};

/* A plugin is a file named lib<name>-fi.so that defines its entry point as FI_EXT_INI { return &provider; }. */
#define FI_LIB_EXTENSION "fi"
#define FI_LIB_SUFFIX "fi.so"
#define FI_EXT_INI __attribute__((visibility("default"), EXTERNALLY_VISIBLE)) struct fi_provider* fi_prov_ini(void)

/* Declares the variable FI_<PROVIDER>_<NAME>. The help text is a printf format. */
int fi_param_define(const struct fi_provider* provider, const char* name, enum fi_param_type type, const char* help,
                    ...);

/* Reads a declared variable. If it is unset, returns -FI_ENODATA and leaves `value` alone. */
int fi_param_get(struct fi_provider* provider, const char* name, void* value);

static inline int fi_param_get_bool(struct fi_provider* provider, const char* name, int* value) {
    return fi_param_get(provider, name, value);
}

static inline int fi_param_get_int(struct fi_provider* provider, const char* name, int* value) {
    return fi_param_get(provider, name, value);
}

static inline int fi_param_get_size_t(struct fi_provider* provider, const char* name, size_t* value) {
    return fi_param_get(provider, name, value);
}

static inline int fi_param_get_str(struct fi_provider* provider, const char* name, char** value) {
    return fi_param_get(provider, name, value);
}

#ifdef __cplusplus
}
#endif

#endif

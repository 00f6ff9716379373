/* Python copies its variables as it starts, and lists folders to find modules. So flow/record/observer.py runs in it,
 * and says which variables and modules it wanted. An audit hook starts that, whatever Python's flags and variables. */
#include "recorder.h"

#include <errno.h>
#include <string.h>

static const char START_OBSERVER[] =
    "exec(__import__('_frozen_importlib_external').SourceFileLoader('aliquot_observer', "
    "__import__('os').environ['" OBSERVER_VARIABLE "']).get_code(None), {'__name__': 'aliquot_observer'})";

/* The modules that list the folders of sys.path. */
static const char *const IMPORTERS[] = {
    "_frozen_importlib_external",
    "importlib._bootstrap_external",
    "importlib.metadata",
    "importlib_metadata",
    "pkg_resources",
    "site",
};

static struct {
    int (*run)(const char *code, void *flags);
    void *(*current_globals)(void);
    void *(*item)(void *dict, const char *key);
    const char *(*text)(void *string);
    void (*clear_error)(void);
} python;

bool python_seeks_its_home;
static PER_THREAD bool listing_is_importers, opening_main_script;

bool is_importers_listing(void)
{
    bool is = listing_is_importers;
    listing_is_importers = false;
    return is;
}

bool is_main_script(void)
{
    bool is = opening_main_script;
    opening_main_script = false;
    return is;
}

/* Returns the name of the module whose code is running, or "". */
static const char *calling_module(void)
{
    void *globals = python.current_globals();
    void *name = globals ? python.item(globals, "__name__") : NULL;
    const char *module = name ? python.text(name) : "";
    if (!module)
        python.clear_error();
    return module ? module : "";
}

static bool is_importer(const char *module)
{
    for (size_t at = 0; at < COUNT(IMPORTERS); at++)
        if (!strcmp(module, IMPORTERS[at]))
            return true;
    return false;
}

static int audit(const char *event, void *arguments, void *data)
{
    static bool has_started;
    (void)arguments, (void)data;
    if (python_seeks_its_home && !strcmp(event, "import"))
        python_seeks_its_home = false;
    if (!strcmp(event, "os.listdir") || !strcmp(event, "os.scandir")) {
        listing_is_importers = is_importer(calling_module());
    } else if (!has_started && !strcmp(event, "open")) { /* Python first tries whether its script is a zip file. */
        opening_main_script = !strcmp(calling_module(), "zipimport");
    } else if (!has_started && !strncmp(event, "cpython.run_", strlen("cpython.run_"))) {
        has_started = true;
        if (python.run(START_OBSERVER, NULL) != 0)
            note_text(VARIABLE, "*");
        opening_main_script = !strcmp(event, "cpython.run_file");
    }
    return 0;
}

bool observe_python(void)
{
    int (*add_audit_hook)(__typeof__(&audit), void *) = dlsym(RTLD_DEFAULT, "PySys_AddAuditHook"); /* from 3.8 */
    if (!add_audit_hook || !variable_value(OBSERVER_VARIABLE)) {
        dlerror();
        return false;
    }
    python.run = dlsym(RTLD_DEFAULT, "PyRun_SimpleStringFlags");
    python.current_globals = dlsym(RTLD_DEFAULT, "PyEval_GetGlobals");
    python.item = dlsym(RTLD_DEFAULT, "PyDict_GetItemString");
    python.text = dlsym(RTLD_DEFAULT, "PyUnicode_AsUTF8");
    python.clear_error = dlsym(RTLD_DEFAULT, "PyErr_Clear");
    if (!python.run || !python.current_globals || !python.item || !python.text || !python.clear_error)
        return false;
    bool is_hooked = add_audit_hook(audit, NULL) == 0;
    python_seeks_its_home = is_hooked && !strncmp(program_invocation_short_name, "python", strlen("python"));
    return is_hooked;
}

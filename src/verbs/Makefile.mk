libib_rma_core_la_SOURCES += \
    src/verbs/access.hpp \
    src/verbs/adapter.cpp \
    src/verbs/adapter.hpp \
    src/verbs/address_handles.cpp \
    src/verbs/address_handles.hpp \
    src/verbs/dynamic_connection.cpp \
    src/verbs/handles.hpp \
    src/verbs/inventory.cpp \
    src/verbs/inventory.hpp \
    src/verbs/memlock.cpp \
    src/verbs/memlock.hpp \
    src/verbs/node_cache.cpp \
    src/verbs/node_cache.hpp \
    src/verbs/port_address.cpp \
    src/verbs/port_address.hpp \
    src/verbs/port_choice.cpp \
    src/verbs/port_choice.hpp \
    src/verbs/port_probe.cpp \
    src/verbs/port_probe.hpp \
    src/verbs/rails.cpp \
    src/verbs/rails.hpp \
    src/verbs/subnet.cpp \
    src/verbs/subnet.hpp \
    src/verbs/sysfs.cpp \
    src/verbs/sysfs.hpp \
    src/verbs/words.cpp \
    src/verbs/words.hpp

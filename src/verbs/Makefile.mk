libib_rma_core_la_SOURCES += \
    src/verbs/access.hpp \
    src/verbs/adapter.hpp \
    src/verbs/handles.hpp \
    src/verbs/inventory.hpp \
    src/verbs/memlock.hpp \
    src/verbs/port_address.hpp \
    src/verbs/port_choice.hpp \
    src/verbs/words.hpp

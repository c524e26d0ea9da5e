libib_rma_core_la_SOURCES += \
    src/coll/algorithms.hpp \
    src/coll/broadcasts.cpp \
    src/coll/choice.cpp \
    src/coll/choice.hpp \
    src/coll/exchanges.cpp \
    src/coll/mailbox.cpp \
    src/coll/mailbox.hpp \
    src/coll/packed.hpp \
    src/coll/packet_queue.hpp \
    src/coll/partial_result.hpp \
    src/coll/patterns.hpp \
    src/coll/reductions.cpp \
    src/coll/run.cpp \
    src/coll/run.hpp \
    src/coll/team.hpp

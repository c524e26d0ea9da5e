libib_rma_core_la_SOURCES += \
    src/coll/algorithms.hpp \
    src/coll/broadcasts.cpp \
    src/coll/choice.cpp \
    src/coll/choice.hpp \
    src/coll/exchanges.cpp \
    src/coll/packed.hpp \
    src/coll/packet_queue.hpp \
    src/coll/partial_result.hpp \
    src/coll/patterns.hpp \
    src/coll/reductions.cpp \
    src/coll/schedule.hpp \
    src/coll/scheduler.cpp \
    src/coll/scheduler.hpp \
    src/coll/small_messages.cpp \
    src/coll/small_messages.hpp \
    src/coll/tagged_messages.cpp \
    src/coll/tagged_messages.hpp \
    src/coll/team.cpp \
    src/coll/team.hpp

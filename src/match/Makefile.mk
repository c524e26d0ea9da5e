libib_rma_core_la_SOURCES += \
    src/match/envelope.hpp \
    src/match/index.hpp \
    src/match/matcher.cpp \
    src/match/matcher.hpp \
    src/match/queue.hpp

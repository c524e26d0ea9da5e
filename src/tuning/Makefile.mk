libib_rma_core_la_SOURCES += \
    src/tuning/cost_model.cpp \
    src/tuning/cost_model.hpp \
    src/tuning/decision_map.cpp \
    src/tuning/decision_map.hpp \
    src/tuning/decision_table.cpp \
    src/tuning/decision_table.hpp \
    src/tuning/json.cpp \
    src/tuning/json.hpp \
    src/tuning/quadtree.cpp \
    src/tuning/quadtree.hpp \
    src/tuning/selector.cpp \
    src/tuning/selector.hpp \
    src/tuning/tuning_file.cpp \
    src/tuning/tuning_file.hpp

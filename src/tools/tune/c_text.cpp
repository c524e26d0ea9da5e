#include <cctype>
#include <sstream>

#include "tools/tune/output.hpp"

namespace ib_rma::tuning {
namespace {

std::string constant(std::string_view algorithm) {
    std::string name = concat("IB_RMA_ALGORITHM_", algorithm);
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::toupper(c); });
    return name;
}

void write_branches(std::ostream& out, const Quadtree& tree, size_t node,
                    const std::string& indent) {
    if (tree.is_leaf(node)) {
        out << indent << "return " << constant(name_of(tree.algorithm(node))) << ";\n";
        return;
    }
    const Split split = tree.split_of(node);
    const std::string fewer = split.ranks ? concat("ranks <= ", *split.ranks) : "";
    const std::string smaller = split.bytes ? concat("bytes <= ", *split.bytes, "u") : "";
    const std::vector<std::string> conditions =
        split.branches() == 4 ? std::vector{fewer + " && " + smaller, fewer, smaller}
                              : std::vector{fewer + smaller};
    for (size_t index = 0; index < conditions.size(); ++index) {
        out << indent << "if (" << conditions[index] << ") {\n";
        write_branches(out, tree, tree.branch(node, index), indent + "    ");
        out << indent << "}\n";
    }
    write_branches(out, tree, tree.branch(node, conditions.size()), indent);
}

}  // namespace

std::string c_text(const Trees& trees) {
    std::ostringstream out;
    out << "/* Written by ib-rma-tune. */\n"
           "#ifndef IB_RMA_DECISIONS_H\n#define IB_RMA_DECISIONS_H\n\n#include <stddef.h>\n\n"
           "enum ib_rma_algorithm {\n";
    for (const std::string_view name : kAlgorithmNames) {
        out << "    " << constant(name) << ",\n";
    }
    out << "};\n\n"
           "static inline const char* ib_rma_algorithm_name(enum ib_rma_algorithm algorithm) {\n"
           "    static const char* const names[] = {\n";
    for (const std::string_view name : kAlgorithmNames) {
        out << "        " << quote(name) << ",\n";
    }
    out << "    };\n    return names[algorithm];\n}\n";
    trees.for_each([&](Subject subject, const Quadtree& tree) {
        out << "\nstatic inline enum ib_rma_algorithm ib_rma_choose_" << name_of(subject)
            << "(int ranks, size_t bytes) {\n    (void)ranks;\n    (void)bytes;\n";
        write_branches(out, tree, 0, "    ");
        out << "}\n";
    });
    out << "\n#endif\n";
    return out.str();
}

}  // namespace ib_rma::tuning

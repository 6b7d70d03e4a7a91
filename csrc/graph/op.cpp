#include "graph/op.h"

#include <algorithm>
#include <unordered_map>

namespace mg {

#define MG_FAMILY(function) Ops function();
#include "ops.inc"
#undef MG_FAMILY

namespace {

using OpTable = std::unordered_map<std::string_view, Op>;

// Splits "name(a, b)".
Op with_attributes_listed(Op op) {
  std::string_view rest = op.name;
  op.name = rest.substr(0, rest.find('('));
  rest.remove_prefix(op.name.size());
  for (size_t start; (start = rest.find_first_not_of("(, )")) != rest.npos;) {
    rest.remove_prefix(start);
    op.attributes.push_back(rest.substr(0, rest.find_first_of(",)")));
    rest.remove_prefix(op.attributes.back().size());
  }
  return op;
}

const OpTable& op_table() {
  // Never destroyed: worker threads may outlive static destructors.
  static const OpTable* instance = [] {
    auto* ops = new OpTable;
    auto add = [&](const Ops& family) {
      for (const Op& declared : family) {
        const Op op = with_attributes_listed(declared);
        if (!ops->emplace(op.name, op).second) {
          fail(ErrorKind::Runtime, "op '", op.name, "' is declared twice");
        }
      }
    };
#define MG_FAMILY(function) add(function());
#include "ops.inc"
#undef MG_FAMILY
    return ops;
  }();
  return *instance;
}

}  // namespace

const Op& op_named(std::string_view name) {
  const auto found = op_table().find(name);
  if (found == op_table().end()) fail(ErrorKind::Value, "there is no op named '", name, "'");
  return found->second;
}

std::vector<const Op*> all_ops() {
  std::vector<const Op*> ops;
  for (const auto& [name, op] : op_table()) ops.push_back(&op);
  std::sort(ops.begin(), ops.end(), [](const Op* a, const Op* b) { return a->name < b->name; });
  return ops;
}

}  // namespace mg

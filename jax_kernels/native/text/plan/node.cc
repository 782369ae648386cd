#include "plan/node.h"

namespace text {

Attribute Node::Take(const char* name) {
  auto found = attributes.extract(name);
  Require(!found.empty());
  return std::move(found.mapped());
}

void Makers::Add(const char* op, Maker maker) { by_op[op] = maker; }

// One for each file in steps/.
void AddArithmetic(Makers&), AddBinary(Makers&), AddCasts(Makers&), AddCharacters(Makers&),
    AddColumns(Makers&), AddControl(Makers&), AddCrosses(Makers&), AddHashing(Makers&),
    AddIndexing(Makers&), AddNumerals(Makers&), AddRecords(Makers&), AddReductions(Makers&),
    AddRegex(Makers&), AddShapes(Makers&), AddSparse(Makers&), AddTokens(Makers&),
    AddCsv(Makers&);
void AddMessageFields(Makers&), AddTensorProtos(Makers&), AddWords(Makers&);
void AddNormalization(Makers&), AddTokenizers(Makers&);
void AddScores(Makers&);

const Makers& AllMakers() {
  static const Makers all = [] {
    Makers makers;
    for (auto add : {AddNormalization, AddTokenizers,
                     AddArithmetic, AddBinary, AddCasts, AddCharacters, AddColumns, AddControl,
                     AddCrosses, AddHashing, AddIndexing, AddNumerals, AddRecords, AddReductions,
                     AddScores,
                     AddRegex, AddMessageFields, AddTensorProtos,
                     AddShapes, AddSparse, AddTokens, AddCsv, AddWords}) {
      add(makers);
    }
    return makers;
  }();
  return all;
}

}  // namespace text

#include "ioctl-defs/embedded.h"

#include "base/embed.h"

EMBED(annotations, "annotations.txt");
EMBED(versions, "tables/versions.txt");
EMBED(requests, "tables/requests.txt");
EMBED(classes, "tables/classes.txt");
EMBED(controls, "tables/controls.txt");
EMBED(statuses, "tables/statuses.txt");
EMBED(structs, "tables/structs.txt");
EMBED(values, "tables/values.txt");

namespace nvtap {

TableTexts EmbeddedTables() {
  return {CONTENTS(versions),
          {CONTENTS(requests), CONTENTS(classes), CONTENTS(controls), CONTENTS(statuses),
           CONTENTS(structs), CONTENTS(values)}};
}

std::string_view EmbeddedAnnotations() { return CONTENTS(annotations); }

}  // namespace nvtap

/* Triton's ensembles. The steps' graphs are joined into one model, which shares their weights' memory, so values pass
 * from step to step with no copy, and folding, fusion, batching and gradients see the whole. A variable is named
 * "{member}/{its name there}". */
#pragma once

#include "engine/service/version.h"

/* `members` has the version that each of the configuration's steps names. The result does not depend on them any more,
 * and is as if fresh from an importer. */
td_model *td_ensemble_compose(const td_model_config *config, td_version *const *members, td_error *err);

// What a command line adds to the backends that the executable is built with.
#pragma once

#include "job/context.hpp"
#include "sweep/settings.hpp"
#include "tune/table.hpp"

namespace fmha {

// Loads the plugins that -backend lists, and leaves their names in that flag. Throws UsageError.
void add_plugins(Context& context);

// Takes the entries that were measured on this machine's GPU or host, and adds their specs.
// Throws UsageError where the table has none.
void adopt_tuning(const tuning::Table& table, const std::optional<DeviceFacts>& gpu,
                  const Settings& settings, Context& context, std::vector<compile::Spec>& specs);

// Adds a digest of `contents`, such as a plugin's file, to that backend's revision.
void note_revision(Context& context, const std::string& backend, std::string_view kind,
                   std::string_view contents);

}  // namespace fmha

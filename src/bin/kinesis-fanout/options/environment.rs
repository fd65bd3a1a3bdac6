//! The `KINESIS_FANOUT_*` variables, as templates and secret stores deliver them.

use std::collections::BTreeSet;

use clap::{Arg, Command};

const PREFIX: &str = "KINESIS_FANOUT_";
/// Kubernetes sets these for a service named `kinesis-fanout`.
const NOT_OURS: [&str; 2] = ["_SERVICE_", "_PORT"];
const LIKELY_TYPO: f64 = 0.6;

/// An empty variable counts as unset, and the newline that `echo` adds is not part of a value.
pub(crate) fn clean(command: Command) -> Command {
    command.mut_args(clean_variable).mut_subcommands(clean)
}

fn clean_variable(option: Arg) -> Arg {
    let Some(value) = option.get_env().and_then(|name| std::env::var(name).ok()) else {
        return option;
    };
    match value.trim_end_matches(['\r', '\n']) {
        "" => option.env(None),
        trimmed if trimmed == value => option,
        trimmed => {
            let values: Vec<String> = match option.get_value_delimiter() {
                Some(delimiter) => trimmed.split(delimiter).map(Into::into).collect(),
                None => vec![trimmed.into()],
            };
            option.env(None).required(false).default_values(values).hide_default_value(true)
        }
    }
}

pub(crate) fn warn_of_unknown(command: &Command) {
    let options = command.get_subcommands().chain([command]).flat_map(Command::get_arguments);
    let known: BTreeSet<_> = options.filter_map(|option| option.get_env()?.to_str()).collect();
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        let spelling = name.to_ascii_uppercase().replace('-', "_");
        let Some(suffix) = spelling.strip_prefix(PREFIX) else { continue };
        if known.contains(name.as_str()) || NOT_OURS.iter().any(|part| name.contains(part)) {
            continue;
        }
        let likeness =
            |known: &str| strsim::normalized_damerau_levenshtein(suffix, known.trim_start_matches(PREFIX));
        let nearest = known.iter().max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
        match nearest.filter(|nearest| likeness(nearest) >= LIKELY_TYPO) {
            Some(nearest) => tracing::warn!("the variable {name} has no effect. Did you mean {nearest}?"),
            None => tracing::warn!("the variable {name} has no effect: no option has that name"),
        }
    }
}

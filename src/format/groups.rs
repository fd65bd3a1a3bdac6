//! Lines that must be kept apart from each other.

use std::collections::BTreeMap;

use super::{Text, TextBuilder};

/// In one piece, for one record, and in the objects that are open at once.
pub(crate) const MOST_GROUPS: usize = 1000;

/// What the lines of a group share: their partition's folders, or the columns that they fill. It is
/// empty where lines are not grouped.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Group(pub(crate) String);

#[derive(Default)]
pub(super) struct Groups {
    lines: BTreeMap<Group, TextBuilder>,
    bytes: usize,
}

impl Groups {
    #[cfg(feature = "jq")]
    pub(super) fn add_to<T>(&mut self, group: Group, add: impl FnOnce(&mut TextBuilder) -> T) -> T {
        let lines = self.lines.entry(group).or_insert_with(TextBuilder::new);
        let before = lines.len();
        let outcome = add(lines);
        self.bytes += lines.len() - before;
        outcome
    }

    pub(super) fn is_full(&self, limit: usize) -> bool {
        self.bytes >= limit || self.lines.len() >= MOST_GROUPS
    }

    pub(super) fn finish(&mut self) -> Vec<(Group, Text)> {
        std::mem::take(self).lines.into_iter().map(|(group, lines)| (group, lines.finish())).collect()
    }
}

impl std::fmt::Debug for Groups {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Groups").finish_non_exhaustive()
    }
}

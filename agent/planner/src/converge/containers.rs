//! Puts what Quadlet has made of a container into the entry of its version.

use super::files::Files;
use super::local::Local;
use super::node::Node;
use fleet_model::assets::Asset;
use fleet_model::quadlet::{Conversion, Converted};
use std::sync::Arc;

impl Files {
    fn conversion(&self) -> Option<&Conversion> {
        self.assets.iter().find_map(|asset| match asset {
            Asset::Container(conversion) => Some(&**conversion),
            _ => None,
        })
    }

    pub(super) fn lacks_conversion(&self) -> bool {
        self.entry.converted.is_none() && self.conversion().is_some()
    }

    /// The unit that `other` has, if that is made of the same files. Quadlet orders its options
    /// anew each time, so a second conversion would cost a reload.
    pub(super) fn converted_like(&self, other: Option<&Self>) -> Option<Arc<Converted>> {
        let other = other.filter(|it| it.conversion() == self.conversion())?;
        other.entry.converted.clone()
    }

    pub(super) fn with_converted(&self, converted: Arc<Converted>) -> Self {
        let mut entry = self.entry.clone();
        entry.converted = Some(converted);
        Self::stored(entry)
    }
}

impl Node {
    /// Asks `find` for the unit of each container that is assigned here, and has none yet.
    pub(super) fn take_conversions(
        &mut self,
        mut find: impl FnMut(&Conversion) -> Option<Arc<Converted>>,
    ) {
        for local in self.units.values_mut() {
            let Local {
                assignment,
                held,
                fetch,
                ..
            } = &mut **local;
            let Some((_, files)) = assignment.as_mut().filter(|it| it.1.lacks_conversion()) else {
                continue;
            };
            let known = files.converted_like(held.as_deref());
            match known.or_else(|| find(files.conversion()?)) {
                Some(converted) => *files = files.with_converted(converted).into(),
                // It was dropped while another version was wanted, and must be made again.
                None => drop(fetch.take_if(|it| it.is_done && it.assets == files.assets)),
            }
        }
    }
}

//! The names that earlier releases had for public items.

#[deprecated = "renamed to `StoreObservation`"]
pub type Showing<'a> = crate::trust::StoreObservation<'a>;

impl crate::converge::Node {
    #[deprecated = "renamed to `set_assignments`"]
    pub fn set_orders(
        &mut self,
        assignments: &std::collections::BTreeMap<fleet_model::UnitName, fleet_model::Assignment>,
        adopting: bool,
    ) {
        self.set_assignments(assignments, adopting);
    }
}

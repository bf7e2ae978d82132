//! Reads the history of events, which the leader writes.

use crate::drive;
use crate::store::{self, Store};
use fleet_model::why::Event;
use fleet_protocol::events::EventLog;
pub use fleet_protocol::events::page;

/// The whole history, oldest first.
pub fn history(store: &dyn Store) -> store::Result<Vec<Event>> {
    drive::run(store, async |link| Ok(EventLog::open(&link).await?.1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Embedded, Guard};

    #[test]
    fn the_history_is_bounded_and_its_ids_go_on_under_a_new_leader() {
        let dir = tempfile::tempdir().unwrap();
        let store = Embedded::open(&dir.path().join("store")).unwrap();
        let leading = Guard::WrittenAt("leader".into(), 0);
        for _ in 0..7 {
            drive::run(&store, async |link| {
                let (mut log, _) = EventLog::open(&link).await.unwrap();
                log.write(&link, &leading, vec![Event::default(); 201])
                    .await
                    .unwrap();
            });
        }
        let ids: Vec<u64> = history(&store)
            .unwrap()
            .iter()
            .map(|event| event.id)
            .collect();
        assert_eq!(ids, Vec::from_iter(3 * 201 + 1..=7 * 201));
    }
}

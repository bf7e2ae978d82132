//! Leases, and what it takes for a renewal to count.

use super::fault::Fault;
use super::link::{Link, Patience, Renewals};
use crate::shared::lock;
use crate::store::Lease;
use etcd_client::Client;
use std::time::Duration;

pub async fn grant(link: &Link, ttl: Duration) -> Result<Lease, Fault> {
    // etcd counts whole seconds, and a lease must never be shorter than its holder thinks.
    let seconds = i64::try_from(ttl.as_nanos().div_ceil(1_000_000_000)).unwrap_or(i64::MAX);
    let grant = move |mut client: Client| async move {
        Ok(Lease(client.lease_grant(seconds, None).await?.id()))
    };
    link.ask(Patience::LEASE, grant).await
}

/// etcd's answer to a renewal proves nothing by itself. It comes from the memory of whichever
/// member is believed to lead, and a leader with a stalled disk goes on answering long after the
/// others have replaced it.
///
/// So a read goes first, which a majority must confirm. It shows that the leader which this member
/// follows still led after this call began. The renewal reaches that leader or a later one, and any
/// later one gives each lease its whole time again when it takes over. Either way the lease lasts
/// for its whole time from the start of this call. A read after the renewal would not do: the
/// member might have learned of a new leader in between. Both must reach the same member, so an
/// endpoint must not stand for several.
///
/// The read also waits until the member has applied all that is committed. So a member whose
/// watches have gone silent fails it, and is left for another.
pub async fn renew(link: &Link, lease: Lease) -> Result<(), Fault> {
    link.prove_current().await?;
    link.ask(Patience::RENEWAL, |client| {
        send_renewal(link, client, lease)
    })
    .await
}

/// A stream is out of the link while it owes an answer, and is dropped if the caller gives up. So
/// no answer is ever taken for that of a later renewal.
async fn send_renewal(link: &Link, mut client: Client, lease: Lease) -> Result<(), Fault> {
    let open = lock(&link.renewals).take_if(|(keeper, _)| keeper.id() == lease.0);
    let stream = match renew_on(open).await {
        Some(stream) => stream,
        // If the last stream has ended, a new one either works or says why.
        None => client.lease_keep_alive(lease.0).await?,
    };
    let other = lock(&link.renewals).replace(stream);
    if let Some((keeper, mut answers)) = other {
        // etcd logs a warning for a stream that is cut rather than closed.
        drop(keeper);
        let _ = answers.message().await;
    }
    Ok(())
}

/// Gives the stream back if it has renewed its lease.
async fn renew_on(stream: Option<Renewals>) -> Option<Renewals> {
    let (mut keeper, mut answers) = stream?;
    keeper.keep_alive().await.ok()?;
    let answer = answers.message().await.ok()??;
    (answer.ttl() > 0).then_some((keeper, answers))
}

pub async fn revoke(link: &Link, lease: Lease) -> Result<(), Fault> {
    let revoke = move |mut client: Client| async move {
        client.lease_revoke(lease.0).await?;
        Ok(())
    };
    link.ask(Patience::LEASE, revoke).await
}

//! Slows down an address that keeps failing, as with tokens that are no good.

use fleet_planner::Time;
use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

/// One try is forgiven in this time.
const PACE: Duration = Duration::from_secs(3);
/// Tries that may fail, or be in hand, at once.
const BURST: u32 = 20;
const MOST_ADDRESSES: usize = 4096;

/// For each address, when all its tries will have been forgiven.
pub struct Limiter(BTreeMap<IpAddr, Time>);

impl Limiter {
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Counts a try before it is judged, or says how long it has to wait.
    pub fn charge(&mut self, from: IpAddr, now: Time) -> Result<(), Duration> {
        if self.0.len() >= MOST_ADDRESSES {
            self.0.retain(|_, clear_at| *clear_at > now);
        }
        if self.0.len() >= MOST_ADDRESSES && !self.0.contains_key(&network(from)) {
            return Err(PACE);
        }
        let clear_at = self.0.entry(network(from)).or_default();
        let next = now.max(*clear_at) + PACE;
        match next.checked_sub(now + PACE * BURST) {
            Some(wait) if !wait.is_zero() => return Err(wait),
            _ => *clear_at = next,
        }
        Ok(())
    }

    /// The try was a good one.
    pub fn refund(&mut self, from: IpAddr) {
        let entry = self.0.entry(network(from));
        entry.and_modify(|clear_at| *clear_at = clear_at.saturating_sub(PACE));
    }
}

/// Whoever has one IPv6 address usually has all of its /64.
fn network(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(v6) => Ipv6Addr::from(u128::from(v6) >> 64 << 64).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_failed_tries_count_and_only_against_their_own_network() {
        let [one, neighbour, other] =
            ["2001:db8::1", "2001:db8::2", "10.0.0.1"].map(|it| it.parse().unwrap());
        let (mut limiter, now) = (Limiter::new(), Duration::from_secs(100));
        for _ in 0..BURST {
            assert_eq!(limiter.charge(one, now), Ok(()));
        }
        assert_eq!(limiter.charge(neighbour, now), Err(PACE));
        for _ in 0..10 * BURST {
            assert_eq!(limiter.charge(other, now), Ok(()));
            limiter.refund(other);
        }
        assert_eq!(limiter.charge(one, now + PACE), Ok(()));
        assert_eq!(limiter.charge(one, now + PACE), Err(PACE));
    }
}

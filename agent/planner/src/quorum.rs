//! Whether etcd keeps its quorum while one machine is down. What is not known counts against it.

use std::net::IpAddr;

/// A member of etcd that has a vote.
#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    /// None of them is a loopback address. With none at all, it may be on any machine.
    pub addresses: Vec<IpAddr>,
    /// It was seen to serve a current read.
    pub serves: bool,
}

/// What is known of the machine that is to go down.
#[derive(Clone, Debug, Default)]
pub struct Site {
    pub addresses: Vec<IpAddr>,
    /// It has a process called `etcd`. That may be a member which goes by another address, as
    /// behind NAT.
    pub runs_etcd: bool,
}

/// The error says why etcd needs the machine, and what to do.
pub fn check(members: &[Member], site: &Site) -> Result<(), String> {
    if members.is_empty() {
        return Err(
            "etcd does not list its members, so its quorum cannot be judged; see \
                    `fleetctl health`"
                .into(),
        );
    }
    let (mut left, mut is_identified, mut facts) = (0_usize, false, String::new());
    for member in members {
        let is_here = (member.addresses.iter()).any(|it| site.addresses.contains(it));
        is_identified |= is_here || member.addresses.is_empty();
        let fact = match member.serves {
            _ if is_here => "is on that machine",
            false => "does not serve, or cannot be reached",
            true if member.addresses.is_empty() => "has no address that tells where it is",
            true => {
                left += 1;
                continue;
            }
        };
        facts += &format!("; member {} {fact}", member.name);
    }
    if site.runs_etcd && !is_identified {
        left = left.saturating_sub(1);
        facts += "; that machine runs an etcd, which may be a member";
    }
    let (count, quorum) = (members.len(), members.len() / 2 + 1);
    let cure = match count {
        _ if left >= quorum => return Ok(()),
        ..3 => "give etcd three members, or drain and reboot the machine by hand",
        _ => "etcd needs more members that serve on other machines; see `fleetctl health`",
    };
    Err(format!(
        "etcd would lose its quorum: it needs {quorum} of {count} members, and {left} would be \
         left{facts}; {cure}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each member is the last number of its address, 0 for none, and negative if it is down.
    /// The machine is number 1.
    fn judge(members: &[i8], runs_etcd: bool) -> Result<(), String> {
        let address = |number: u8| IpAddr::from([10, 0, 0, number]);
        let member = |number: &i8| Member {
            name: format!("e{}", number.abs()),
            addresses: Vec::from_iter((*number != 0).then(|| address(number.unsigned_abs()))),
            serves: *number >= 0,
        };
        let site = Site {
            addresses: vec![address(1)],
            runs_etcd,
        };
        check(&Vec::from_iter(members.iter().map(member)), &site)
    }

    #[test]
    fn a_machine_may_go_if_a_quorum_stays() {
        for members in [&[2][..], &[2, 3], &[1, 2, 3], &[-1, 2, 3], &[2, 3, -4]] {
            assert_eq!(judge(members, false), Ok(()), "{members:?}");
        }
        for members in [&[1, 2, 3][..], &[0, 2, 3], &[2, 3, 4], &[1, 2, 3, 4, -5]] {
            assert_eq!(judge(members, true), Ok(()), "{members:?}");
        }
    }

    #[test]
    fn a_refusal_names_the_members_that_would_be_missing() {
        for (members, runs_etcd, words) in [
            (&[][..], false, "does not list its members"),
            (&[1], true, "e1 is on that machine; give etcd three members"),
            (
                &[1, 2],
                true,
                "it needs 2 of 2 members, and 1 would be left",
            ),
            (&[1, 2, -3], true, "e3 does not serve"),
            (
                &[1, 1, 2],
                true,
                "it needs 2 of 3 members, and 1 would be left",
            ),
            (&[0], false, "e0 has no address that tells where it is"),
            (&[2], true, "runs an etcd, which may be a member"),
            (&[2, 3, -4], true, "runs an etcd, which may be a member"),
        ] {
            let refusal = judge(members, runs_etcd).unwrap_err();
            assert!(refusal.contains(words), "{members:?}: {refusal}");
        }
    }
}

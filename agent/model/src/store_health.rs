//! What a store says of its own condition.

/// The default is that of a store with one member, which takes writes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoreHealth {
    /// Why the store takes no writes, and how to recover, if it is full.
    pub full: Option<String>,
    /// Why it turns this agent's writes away, if it does for another cause.
    pub refusal: Option<String>,
    /// etcd's members. The embedded store has none.
    pub members: Vec<StoreMember>,
    /// What could not be found out, and why.
    pub unknown: Vec<String>,
    /// The members that count for etcd's quorum, whether or not they could be asked.
    pub voters: Vec<Voter>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Voter {
    pub name: String,
    /// For its peers, and for clients.
    pub urls: Vec<String>,
    /// It was seen to serve a current read.
    pub serves: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoreMember {
    /// Its name and address, for people.
    pub name: String,
    /// Why it does not serve, if it does not.
    pub trouble: Option<String>,
    /// What is wrong with its version of etcd, if that is one with a known fault.
    pub unsafe_version: Option<String>,
}

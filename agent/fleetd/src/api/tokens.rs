//! Making, listing and revoking the tokens with which machines join.

use super::context::{Api, Call};
use super::own_cluster::{self, failure};
use super::{asked, decode};
use crate::cluster::authority::{digest, random};
use crate::cluster::{now, records};
use crate::http::access::Caller;
use crate::http::reply::{self, Failure, Response, Result};
use crate::schema::TOKENS;
use crate::store::{Guard, Op, Outcome, Store, Txn};
use fleet_model::access::{IssuedToken, ListedToken, NewToken, RevokeToken, Tokens};
use fleet_model::cluster::{FORMAT, Token, TokenRecord};
use hyper::StatusCode;

const WHAT: &str = "tokens";
/// For this long after it has expired, a machine that brings a token is told so.
const KEPT_EXPIRED: u64 = 7 * 24 * 3600;
/// Old tokens that one new one clears away, which is under etcd's limit on operations.
const SWEPT: usize = 100;

pub fn add(api: &Api, call: Call) -> Result<Response> {
    let store = own_cluster::store(api, WHAT)?;
    let request: NewToken = decode::naming(&call.body)?;
    request.check().map_err(Failure::bad)?;
    let (authority, addresses) = own_cluster::issuer(store)?;
    let pin = authority.pin().map_err(failure)?;
    let (token, expires_at) = store_new(store, &call.caller, &request, pin)?;
    Ok(reply::json(&IssuedToken {
        token: token.to_string(),
        id: token.id,
        addresses,
        expires_at,
    }))
}

/// Also returns when it expires.
pub(super) fn store_new(
    store: &dyn Store,
    caller: &Caller,
    request: &NewToken,
    pin: String,
) -> Result<(Token, u64)> {
    let token = Token {
        id: random(Token::ID_BYTES).map_err(failure)?,
        secret: random(Token::SECRET_BYTES).map_err(failure)?,
        pin,
    };
    let record = TokenRecord {
        format: FORMAT,
        digest: digest(token.secret.as_bytes()),
        expires_at: now() + request.expires_in_sec,
        uses: request.uses,
        created_by: caller.name(),
        ..TokenRecord::default()
    };
    let (key, what) = (key(&token.id), format!("make the token {}", token.id));
    let (all, _) = own_cluster::list::<TokenRecord>(store, TOKENS)?;
    let is_old = |it: &TokenRecord| it.expires_at.saturating_add(KEPT_EXPIRED) < now();
    let old = all.iter().filter(|(id, it)| is_old(it) && *id != token.id);
    let mut ops = Vec::from_iter(old.take(SWEPT).map(|(id, _)| Op::Delete(self::key(id))));
    ops.push(records::put(&key, &record));
    ops.push(asked::note(&record.created_by, &what, []));
    let guards = vec![Guard::WrittenAt(key, 0)];
    if store.commit(&Txn { guards, ops })? == Outcome::Conflict {
        return Err(Failure::unavailable("that token's id is taken; try again"));
    }
    caller.asked(what).send();
    Ok((token, record.expires_at))
}

pub fn list(api: &Api, _: Call) -> Result<Response> {
    let (all, set_aside) = own_cluster::list(own_cluster::store(api, WHAT)?, TOKENS)?;
    let listed = |(id, record): (String, TokenRecord)| ListedToken {
        id,
        uses: record.uses,
        used_by: record.used_by.into_iter().map(|it| it.hostname).collect(),
        expires_at: record.expires_at,
        expired: record.expires_at <= now(),
        created_by: record.created_by,
    };
    let tokens = all.into_iter().map(listed).collect();
    Ok(set_aside.warn(reply::json(&Tokens { tokens })))
}

pub fn revoke(api: &Api, call: Call) -> Result<Response> {
    let store = own_cluster::store(api, WHAT)?;
    let RevokeToken { id } = decode::naming(&call.body)?;
    let what = format!("revoke the token {id}");
    match own_cluster::revoke(store, &call.caller, key(&id), &what)? {
        true => Ok(reply::empty(StatusCode::NO_CONTENT)),
        // What was given may be most of a secret.
        false => Err(Failure::not_found(
            "no token has that id; see `fleetctl token list`",
        )),
    }
}

fn key(id: &str) -> String {
    format!("{TOKENS}{id}")
}

use super::*;

fn list(balancer: &mut Balancer, ports: &[u16]) {
    balancer.list(ports.iter().map(|&port| ([127, 0, 0, 1], port).into()));
}

fn of(ports: &[u16]) -> (Balancer, Instant) {
    let mut balancer = Balancer::default();
    list(&mut balancer, ports);
    (balancer, Instant::now())
}

/// The ports of connections that stay open.
fn open<const N: usize>(balancer: &mut Balancer, now: Instant) -> [u16; N] {
    [(); N].map(|()| balancer.pick_first(now).unwrap().1.port())
}

#[test]
fn ties_go_round() {
    let (mut balancer, now) = of(&[1, 2, 3, 3]);
    let ports = [(); 6].map(|()| {
        let (id, address) = balancer.pick_first(now).unwrap();
        balancer.release(id);
        address.port()
    });
    assert_eq!(ports, [1, 2, 3, 1, 2, 3]);
}

#[test]
fn counts_survive_a_change_of_the_list_and_an_absence_from_it() {
    let (mut balancer, now) = of(&[1]);
    assert_eq!(open(&mut balancer, now), [1, 1, 1]);
    list(&mut balancer, &[2]);
    assert_eq!(open(&mut balancer, now), [2]);
    list(&mut balancer, &[1, 2]);
    assert_eq!(open(&mut balancer, now), [2, 2, 1, 2]);
}

#[test]
fn a_backend_is_forgotten_with_its_last_connection() {
    let (mut balancer, now) = of(&[1, 2]);
    let (id, _) = balancer.pick_first(now).unwrap();
    list(&mut balancer, &[]);
    balancer.failed(id, now);
    assert_eq!(balancer.pick_first(now + LONGEST_PAUSE), None);
    balancer.release(id);
    assert!(balancer.backends.is_empty() && balancer.by_address.is_empty());
}

#[test]
fn a_dead_backend_gets_single_trials_at_a_growing_distance() {
    let (mut balancer, began) = of(&[1, 2]);
    let mut tried_at = Vec::new();
    for ms in (0..24_000).step_by(50) {
        let now = began + Duration::from_millis(ms);
        let (id, address) = balancer.pick_first(now).unwrap();
        if address.port() == 1 {
            tried_at.push(ms);
            assert_eq!(open(&mut balancer, now), [2]);
            balancer.failed(id, now);
            balancer.failed(id, now);
        }
        balancer.release(id);
    }
    assert_eq!(tried_at, [0, 250, 750, 1750, 3750, 7750, 15_750, 23_750]);
}

#[test]
fn a_trial_that_succeeds_brings_the_backend_back() {
    let (mut balancer, now) = of(&[1, 2]);
    let (id, _) = balancer.pick_first(now).unwrap();
    balancer.failed(id, now);
    balancer.release(id);
    assert_eq!(open(&mut balancer, now), [2, 2, 2]);
    assert_eq!(open(&mut balancer, now + FIRST_PAUSE), [1, 2]);
    balancer.succeeded(id);
    assert_eq!(open(&mut balancer, now + FIRST_PAUSE), [1, 1, 1]);
}

#[test]
fn when_all_are_passed_over_they_are_still_picked_in_turn() {
    let (mut balancer, now) = of(&[1, 2]);
    for _ in 0..2 {
        let (id, _) = balancer.pick_first(now).unwrap();
        balancer.failed(id, now);
    }
    assert_eq!(open(&mut balancer, now), [1, 2, 1]);
    list(&mut balancer, &[1, 2, 3]);
    assert_eq!(open(&mut balancer, now), [3, 3]);
}

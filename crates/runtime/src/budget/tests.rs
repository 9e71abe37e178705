use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::{Budget, Busy, Charge};

const MIB: usize = 1 << 20;

/// Small charges have 4 MiB, and large ones 12.
fn budget() -> Budget {
    Budget::new(16 * MIB, MIB)
}

async fn covered(budget: &Budget, size_bytes: usize) -> Result<Charge, Busy> {
    let mut charge = budget.account().charge();
    charge.cover(size_bytes).await?;
    Ok(charge)
}

/// A client that takes `step_bytes` of its buffer each tenth of a second, until it is evicted.
async fn read(budget: Budget, size_bytes: usize, step_bytes: usize) -> Result<(), Busy> {
    let account = budget.account();
    let mut charge = account.charge();
    charge.cover(size_bytes).await?;
    let _awaiting = account.awaiting();
    let take = async {
        loop {
            sleep(Duration::from_millis(100)).await;
            account.moved(step_bytes);
        }
    };
    tokio::select! {
        () = account.until_evicted(&account) => Ok(()),
        never = take => never,
    }
}

#[tokio::test(start_paused = true)]
async fn one_charge_at_a_time_may_exceed_the_budget_and_is_in_no_one_elses_way() {
    let budget = budget();
    let giant = covered(&budget, 100 * MIB).await.unwrap();
    assert_eq!(covered(&budget, 13 * MIB).await.err(), Some(Busy));
    assert!(covered(&budget, 12 * MIB).now_or_never().unwrap().is_ok());
    drop(giant);
    assert!(covered(&budget, 100 * MIB).now_or_never().unwrap().is_ok());
    assert_eq!(budget.size_bytes(), (0, 16 * MIB));
}

#[tokio::test(start_paused = true)]
async fn a_clients_first_bytes_never_wait_but_do_not_add_up() {
    let budget = budget();
    let mut full = Vec::new();
    while let Ok(charge) = covered(&budget, MIB).await {
        full.push(charge);
    }
    assert_eq!(full.len(), 17, "small ones may fill it all, and one overdraws");
    let account = budget.account();
    let (mut first, mut second) = (account.charge(), account.charge());
    assert!(first.try_cover(10 << 10) && !second.try_cover(10 << 10));
    drop(first);
    assert!(second.try_cover(10 << 10));
}

#[tokio::test(start_paused = true)]
async fn only_the_stalled_and_the_crawling_are_evicted_and_only_when_room_is_short() {
    let budget = budget();
    let [stalled, crawling, moving] =
        [0, 100, 10 << 10].map(|step| tokio::spawn(read(budget.clone(), 5 * MIB / 2, step)));
    let _working = covered(&budget, 4 * MIB).await.unwrap();
    sleep(Duration::from_secs(60)).await;
    assert!(!stalled.is_finished() && !crawling.is_finished());

    let _over = covered(&budget, 2 * MIB).await.unwrap();
    let _served = covered(&budget, 2 * MIB).await.unwrap();
    assert_eq!((stalled.await.unwrap(), crawling.await.unwrap()), (Ok(()), Ok(())));
    assert!(timeout(Duration::from_secs(60), moving).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_stall_in_one_budget_counts_in_another_only_while_it_holds_room_there() {
    let (own, other) = (budget(), budget().account());
    let (account, _awaiting) = (own.account(), other.awaiting());
    let (mut overdraft, mut excess) = (own.account().charge(), own.account().charge());
    overdraft.settle(100 * MIB);
    excess.settle(100 * MIB);
    let is_evicted =
        async || timeout(Duration::from_secs(9), account.until_evicted(&other)).await.is_ok();
    assert!(!is_evicted().await);
    let mut charge = account.charge();
    charge.settle(MIB);
    assert!(is_evicted().await);
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_does_not_wait_behind_a_crowd_that_will_stall() {
    let budget = budget();
    for _ in 0..90 {
        tokio::spawn(read(budget.clone(), 8 * MIB, 0));
    }
    sleep(Duration::from_millis(10)).await;
    let began = Instant::now();
    covered(&budget, 8 * MIB).await.unwrap();
    assert!(began.elapsed() < Duration::from_millis(1200), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn charges_that_grow_and_give_up_at_random_all_finish_within_the_bound() {
    for seed in 0..50 {
        let budget = budget();
        let work = async |index: u64| {
            let mut random = fastrand::Rng::with_seed(seed * 100 + index);
            let (mut charge, mut size_bytes) = (budget.account().charge(), 0);
            for _ in 0..4 {
                size_bytes += random.usize(..2 * MIB);
                let patience = Duration::from_millis(if random.u8(..8) == 0 { 1 } else { 60_000 });
                let Ok(covered) = timeout(patience, charge.cover(size_bytes)).await else { return };
                assert_eq!(covered, Ok(()), "seed {seed}");
                assert!(budget.size_bytes().0 <= (16 + 2 + 8) * MIB, "seed {seed}");
                sleep(Duration::from_millis(random.u64(..5))).await;
            }
        };
        join_all((0..40).map(work)).await;
        assert_eq!(budget.size_bytes().0, 0);
        assert!(covered(&budget, 100 * MIB).now_or_never().is_some(), "the overdraft is free");
    }
}

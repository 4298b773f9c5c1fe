//! Rank 0 hands out work from a tokio task for each worker: `tagwire run -n 4 tokio`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tagwire::{Any, Group, Result};
use tokio::task::JoinSet;

const WORK: u64 = 0;
const STOP: u64 = 1;
const ANSWER: u64 = 2;
const JOBS: u64 = 1000;

#[tokio::main]
async fn main() -> Result<()> {
    let world = tagwire::join()?;
    let mut tasks = JoinSet::new();
    if world.rank() == 0 {
        let next_job = Arc::new(AtomicU64::new(1));
        for worker in 0..world.size() {
            tasks.spawn(manage(world.clone(), worker, next_job.clone()));
        }
    }
    // Every rank works, rank 0 too.
    work(&world).await?;
    if world.rank() == 0 {
        let total: u64 = tasks.join_all().await.into_iter().sum::<Result<_>>()?;
        println!("the squares up to {JOBS} sum to {total}");
    }
    Ok(())
}

async fn manage(world: Group, worker: usize, next_job: Arc<AtomicU64>) -> Result<u64> {
    let mut total = 0;
    while let job @ ..=JOBS = next_job.fetch_add(1, Ordering::Relaxed) {
        let buffer = world.send_async(worker, WORK, vec![job]).await?;
        let (_, answer) = world.recv_async(worker, ANSWER, buffer).await?;
        total += answer[0];
    }
    world.send_async(worker, STOP, Vec::<u64>::new()).await?;
    Ok(total)
}

async fn work(world: &Group) -> Result<()> {
    // Raced by reference, so that it stays posted from one turn of the loop to the next.
    let mut stop = world.recv_async(0, STOP, Vec::<u64>::new());
    loop {
        tokio::select! {
            job = world.recv_async(Any, WORK, vec![0u64]) => {
                let (status, job) = job?;
                world.send_async(status.source, ANSWER, vec![job[0] * job[0]]).await?;
            }
            stopped = &mut stop => return Ok(stopped.map(drop)?),
        }
    }
}

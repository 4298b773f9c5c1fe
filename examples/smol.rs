//! Every rank exchanges a block with every other on smol, with a timer running beside them:
//! `tagwire run -n 4 smol`.

use std::sync::Arc;
use std::time::Duration;

use smol::{Timer, future::FutureExt};
use tagwire::{ErrorKind, Group, Result};

const LEN: usize = 100_000;

fn main() -> Result<()> {
    let world = tagwire::join()?;
    let too_long = async {
        Timer::after(Duration::from_secs(60)).await;
        Err(ErrorKind::TimedOut.into())
    };
    let total = smol::block_on(exchange(&world).or(too_long))?;
    if world.rank() == 0 {
        println!("the blocks of {} ranks sum to {total}", world.size());
    }
    Ok(())
}

async fn exchange(world: &Group) -> Result<usize> {
    let ranks = 0..world.size();
    let block: Arc<[usize]> = vec![world.rank(); LEN].into();
    // The calls post the operations, so all of these are in flight before the first await.
    let recvs: Vec<_> = ranks.clone().map(|from| world.recv_async(from, 0, vec![0; LEN])).collect();
    let sends: Vec<_> =
        ranks.map(|to| smol::spawn(world.send_async(to, 0, block.clone()))).collect();

    let mut total = 0;
    for recv in recvs {
        total += recv.await?.1.iter().sum::<usize>();
    }
    for send in sends {
        send.await?;
    }
    Ok(total)
}

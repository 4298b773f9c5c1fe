//! Fits a linear model whose bf16 weights are sharded over a window:
//! `tagwire run -n 4 parameter_server`.
//!
//! Each rank reads the weights, works out a step from its own samples and accumulates it into the
//! shards, without waiting for the others. The shards' owners run no server code.

use tagwire::atomic::{Op, bf16};
use tagwire::{Result, Window};

const WEIGHTS: usize = 256;
const STEPS: usize = 200;
const BATCH: usize = 32;

fn main() -> Result<()> {
    let world = tagwire::join()?;
    let shard = WEIGHTS.div_ceil(world.size());
    let model = world.window::<bf16>(shard)?;
    let truth: Vec<f32> = (0..WEIGHTS).map(|index| (index as f32).sin()).collect();
    // The ranks' steps add up, and may all start from the same weights.
    let rate = 0.1 / (BATCH * world.size()) as f32;
    let mut random = world.rank() as u64 + 1;

    for _ in 0..STEPS {
        let weights = pull(&model, shard)?;
        let mut step = [0.0; WEIGHTS];
        for _ in 0..BATCH {
            let sample = [(); WEIGHTS].map(|()| random_sign(&mut random));
            let miss = dot(&sample, &truth) - dot(&sample, &weights);
            step.iter_mut().zip(sample).for_each(|(step, x)| *step += rate * miss * x);
        }
        push(&model, shard, &step.map(bf16::from_f32))?;
    }

    model.fence()?;
    let errors = pull(&model, shard)?.into_iter().zip(truth).map(|(got, wanted)| got - wanted);
    let error = (errors.map(|error| error * error).sum::<f32>() / WEIGHTS as f32).sqrt();
    model.fence()?;
    assert!(error < 0.05, "the model is off by {error}");
    if world.rank() == 0 {
        println!("{} ranks fitted {WEIGHTS} weights, with an error of {error:.4}", world.size());
    }
    Ok(())
}

/// Reads atomically, so that no weight is torn by another rank's step.
fn pull(model: &Window<bf16>, shard: usize) -> Result<Vec<f32>> {
    let mut weights = [bf16::ZERO; WEIGHTS];
    model.group().scope(|scope| {
        for (rank, part) in weights.chunks_mut(shard).enumerate() {
            model.start_fetch(scope, rank, 0, Op::Read, &[], part)?;
        }
        Ok(())
    })?;
    Ok(weights.map(bf16::to_f32).to_vec())
}

fn push(model: &Window<bf16>, shard: usize, step: &[bf16]) -> Result<()> {
    model.group().scope(|scope| {
        for (rank, part) in step.chunks(shard).enumerate() {
            model.start_accumulate(scope, rank, 0, Op::Sum, part)?;
        }
        Ok(())
    })
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn random_sign(state: &mut u64) -> f32 {
    *state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
    if *state >> 63 == 0 { 1.0 } else { -1.0 }
}

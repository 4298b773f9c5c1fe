//! Solves the heat equation on a square plate with cold edges. Each rank holds a strip of rows and
//! swaps its edge rows with its neighbours at every step. Nothing here knows about tagwire.
//!
//!     tagwire mpirun -n 2 halo [POINTS_PER_SIDE [STEPS]]
//!
//! The plate starts as a sum of sine modes. The scheme damps each by a known factor per step, which
//! gives the exact answer to check against.

use std::f64::consts::PI;
use std::ops::Range;
use std::process::ExitCode;

use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;

/// Half-waves down and across the plate.
const MODES: [(f64, f64); 2] = [(1.0, 1.0), (2.0, 3.0)];
const DURATION: f64 = 0.02;
const LARGEST_STABLE_RATE: f64 = 0.25;
const TOLERANCE: f64 = 1e-9;

struct Plate {
    side: usize,
    /// The time step over the square of the grid spacing.
    rate: f64,
}

impl Plate {
    /// Points in a row, with the two cold edges.
    fn width(&self) -> usize {
        self.side + 2
    }

    /// The exact temperatures of some rows after a number of steps.
    fn exact(&self, rows: Range<usize>, steps: usize) -> Vec<f64> {
        let angle = PI / (self.side + 1) as f64;
        let at = |row: usize, column: usize| -> f64 {
            let mode = |&(down, across): &(f64, f64)| {
                let (down, across) = (down * angle, across * angle);
                let damping = 1.0 - 2.0 * self.rate * (2.0 - down.cos() - across.cos());
                let shape = (down * row as f64).sin() * (across * column as f64).sin();
                damping.powf(steps as f64) * shape
            };
            MODES.iter().map(mode).sum()
        };
        rows.flat_map(|row| (0..self.width()).map(move |column| at(row, column))).collect()
    }

    fn step(&self, old: &[f64], new: &mut [f64]) {
        let (width, side) = (self.width(), self.side);
        for start in (width..old.len() - width).step_by(width).map(|row| row + 1) {
            let row = |start: usize| &old[start..start + side];
            let (above, below) = (row(start - width), row(start + width));
            let (left, centre, right) = (row(start - 1), row(start), row(start + 1));
            for (i, point) in new[start..start + side].iter_mut().enumerate() {
                let around = above[i] + below[i] + left[i] + right[i];
                *point = centre[i] + self.rate * (around - 4.0 * centre[i]);
            }
        }
    }
}

/// Fills the strip's first and last rows from the neighbours, who get the rows next to them.
fn swap_halos(world: &SimpleCommunicator, strip: &mut [f64], width: usize) {
    let (top, rest) = strip.split_at_mut(width);
    let (own, bottom) = rest.split_at_mut(rest.len() - width);
    let sides = [
        (world.rank() - 1, top, &own[..width]),
        (world.rank() + 1, bottom, &own[own.len() - width..]),
    ];
    mpi::request::scope(|scope| {
        let pending = sides.map(|(rank, halo, edge)| {
            (0..world.size()).contains(&rank).then(|| {
                let neighbour = world.process_at_rank(rank);
                (
                    neighbour.immediate_receive_into(scope, halo),
                    neighbour.immediate_send(scope, edge),
                )
            })
        });
        for (receive, send) in pending.into_iter().flatten() {
            receive.wait_without_status();
            send.wait_without_status();
        }
    });
}

fn main() -> ExitCode {
    let universe = mpi::initialize().expect("MPI is initialised once");
    let world = universe.world();
    let (rank, ranks) = (world.rank() as usize, world.size() as usize);
    let argument = |n, default| std::env::args().nth(n).map_or(Some(default), |a| a.parse().ok());
    let (Some(side), Some(steps)) = (argument(1, 64).filter(|&n| n >= ranks), argument(2, 500_000))
    else {
        eprintln!("usage: halo [POINTS_PER_SIDE [STEPS]], with at least one row for each rank");
        return ExitCode::FAILURE;
    };

    let rate = DURATION * ((side + 1) as f64).powi(2) / steps as f64;
    let plate = Plate { side, rate: rate.min(LARGEST_STABLE_RATE) };
    let rows = side * rank / ranks..side * (rank + 1) / ranks + 2;
    let mut strip = plate.exact(rows.clone(), 0);
    let mut next = strip.clone();

    world.barrier();
    let start = mpi::time();
    for _ in 0..steps {
        plate.step(&strip, &mut next);
        swap_halos(&world, &mut next, plate.width());
        std::mem::swap(&mut strip, &mut next);
    }
    let exact = plate.exact(rows, steps);
    let own_error: f64 = strip.iter().zip(&exact).map(|(got, want)| (got - want).abs()).sum();
    let mut error = 0.0;
    world.all_reduce_into(&own_error, &mut error, SystemOperation::sum());
    let seconds = mpi::time() - start;

    let error = error / (side * side) as f64;
    let correct = error < TOLERANCE;
    if rank == 0 {
        let verdict = if correct { "correct" } else { "WRONG" };
        println!(
            "{seconds:.3} s  {verdict} (mean error {error:.0e}), {side}x{side} points, \
             {steps} steps, {ranks} ranks"
        );
    }
    ExitCode::from(u8::from(!correct))
}

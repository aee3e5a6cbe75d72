//! Puts the view on a terminal and keeps it fresh, or prints it once.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::mem::ManuallyDrop;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use ratatui::Terminal;
use ratatui::backend::TermionBackend;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::termion::event::Key;
use ratatui::termion::input::TermRead;
use ratatui::termion::raw::IntoRawMode;
use ratatui::termion::screen::IntoAlternateScreen;
use ratatui::termion::{self, cursor};
use ratatui::text::Span;
use ratatui::widgets::Widget;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tenzr::hardware::{Sampler, SamplerConfig};

use super::view::{Order, View};
use crate::Result;
use crate::input::Stdout;
use crate::runs::Run;

const REFRESH: Duration = Duration::from_secs(1);
/// Rates, such as a device's load, need two readings.
const FIRST_READINGS_APART: Duration = Duration::from_millis(200);
/// How soon a signal is noticed.
const SIGNAL_WAIT: Duration = Duration::from_millis(100);
/// With no terminal, the longest name fits.
const PRINTED_WIDTH: u16 = 200;
const PRINTED_HEIGHT: u16 = 48;

pub fn show(run: Run, once: bool) -> Result {
    // The readings are taken here, so they cost the run nothing.
    let sampler = Sampler::system(&SamplerConfig::default().history(1))?;
    sampler.sample_now()?;
    std::thread::sleep(FIRST_READINGS_APART);
    let look = move || -> Result<View> {
        sampler.sample_now()?;
        Ok(View {
            title: format!("{}, under tenzr run {}", run.program, run.id),
            snapshot: run.ask(|connection| connection.snapshot())?,
            hardware: sampler.devices(),
            order: Order::Time,
            is_live: true,
        })
    };
    let mut view = look()?;
    let has_terminal = io::stdout().is_terminal();
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    if once || !has_terminal || !io::stdin().is_terminal() || is_dumb {
        view.is_live = false;
        let size = termion::terminal_size()
            .ok()
            .filter(|size| has_terminal && size.0 != 0);
        Stdout::print(&as_text(&view, size.map_or(PRINTED_WIDTH, |size| size.0)))?;
        return Ok(ExitCode::SUCCESS);
    }
    let is_signalled = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&is_signalled))?;
    }
    let mut screen = io::stdout().into_raw_mode()?.into_alternate_screen()?;
    let outcome = watch(&mut screen, view, &listen(look), &is_signalled);
    let _ = write!(screen, "{}", cursor::Show);
    drop(screen);
    let _ = io::stdout().flush();
    outcome.map(|()| ExitCode::SUCCESS)
}

enum News {
    View(View),
    Key(Key),
    Failure(String),
}

/// The run has a thread of its own, so that keys work even while it is stopped.
fn listen(look: impl Fn() -> Result<View> + Send + 'static) -> Receiver<News> {
    let (views, news) = mpsc::channel();
    let inputs = views.clone();
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(REFRESH);
            let _ = views
                .send(look().map_or_else(|error| News::Failure(error.to_string()), News::View));
        }
    });
    std::thread::spawn(move || {
        for key in io::stdin().keys().map_while(io::Result::ok) {
            let _ = inputs.send(News::Key(key));
        }
    });
    news
}

fn watch(
    screen: impl Write,
    mut view: View,
    news: &Receiver<News>,
    is_signalled: &AtomicBool,
) -> Result<()> {
    let backend = TermionBackend::new(BufWriter::new(screen));
    // Its drop would panic if the terminal has gone.
    let mut terminal = ManuallyDrop::new(Terminal::new(backend)?);
    while !is_signalled.load(Relaxed) {
        terminal.draw(|frame| frame.render_widget(&view, frame.area()))?;
        match news.recv_timeout(SIGNAL_WAIT) {
            Ok(News::View(new)) => {
                view = View {
                    order: view.order,
                    ..new
                }
            }
            Ok(News::Failure(message)) => return Err(message.into()),
            Ok(News::Key(Key::Char('q') | Key::Esc | Key::Ctrl('c'))) => break,
            Ok(News::Key(Key::Char(letter))) => {
                view.order = Order::of_key(letter).unwrap_or(view.order);
            }
            _ => {}
        }
    }
    Ok(())
}

fn as_text(view: &View, width: u16) -> String {
    let mut buffer = Buffer::empty(Rect::new(0, 0, width, PRINTED_HEIGHT));
    view.render(buffer.area, &mut buffer);
    let mut text = String::new();
    for row in buffer.content.chunks(width.into()) {
        let mut cells = row.iter();
        let mut line = String::new();
        while let Some(cell) = cells.next() {
            line += cell.symbol();
            // A wide character takes the next cell too.
            if Span::raw(cell.symbol()).width() > 1 {
                cells.next();
            }
        }
        text += line.trim_end();
        text.push('\n');
    }
    text
}

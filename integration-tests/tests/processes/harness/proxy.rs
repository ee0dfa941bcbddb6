//! A TCP proxy on loopback, with which a test cuts a server off.

use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, Weak};
use std::thread::spawn;

pub struct Proxy {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    is_cut_off: bool,
    streams: Vec<Weak<TcpStream>>,
}

impl Proxy {
    /// The server need not listen yet.
    pub fn to(server: impl ToString) -> Self {
        let (listener, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.to_string());
        let proxy = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = Arc::downgrade(&proxy.state);
        spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(state) = state.upgrade() else { return };
                let mut state = state.lock().unwrap();
                if !state.is_cut_off
                    && let Ok(server) = TcpStream::connect(&server)
                {
                    let (client, server) = (Arc::new(client), Arc::new(server));
                    state.streams.retain(|stream| stream.strong_count() > 0);
                    state.streams.extend([&client, &server].map(Arc::downgrade));
                    forward(client.clone(), server.clone());
                    forward(server, client);
                }
            }
        });
        proxy
    }

    /// `HOST:PORT` for clients.
    pub fn address(&self) -> String {
        self.address.to_string()
    }

    /// Breaks all connections, and any that is made until [`Self::reconnect`].
    pub fn cut_off(&self) {
        let mut state = self.state.lock().unwrap();
        state.is_cut_off = true;
        for stream in state.streams.drain(..).filter_map(|stream| stream.upgrade()) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    pub fn reconnect(&self) {
        self.state.lock().unwrap().is_cut_off = false;
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut_off();
        // One more connection has the listener notice that the state is gone.
        self.state = Arc::default();
        let _ = TcpStream::connect(self.address);
    }
}

fn forward(from: Arc<TcpStream>, to: Arc<TcpStream>) {
    spawn(move || {
        let _ = to.set_nodelay(true);
        let _ = std::io::copy(&mut &*from, &mut &*to);
        let _ = to.shutdown(Shutdown::Both);
    });
}

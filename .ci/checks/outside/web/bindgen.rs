//! Usage: bindgen WASM FOLDER. Does what `wasm-bindgen --target web` does, with far less to compile.

fn main() {
    let [wasm, folder] = [1, 2].map(|index| std::env::args().nth(index).unwrap());
    let mut bindgen = wasm_bindgen_cli_support::Bindgen::new();
    let web = bindgen.input_path(wasm).out_name("app").web(true).unwrap();
    web.omit_default_module_path(false)
        .generate(folder)
        .unwrap();
}

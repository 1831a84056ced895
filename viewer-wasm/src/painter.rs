//! A canvas with the page's colours.

use std::collections::HashMap;

use wasm_bindgen::prelude::*;
use web_sys::CanvasRenderingContext2d;

/// One frame's drawing surface. It is cleared on creation.
#[wasm_bindgen]
pub struct Painter {
    pub(crate) context: CanvasRenderingContext2d,
    pub(crate) width: f64,
    pub(crate) height: f64,
    palette: HashMap<String, String>,
}

#[wasm_bindgen]
impl Painter {
    /// `palette` is JSON from colour names, and `font`, to CSS values.
    #[wasm_bindgen(constructor)]
    pub fn new(context: CanvasRenderingContext2d, width: f64, height: f64, palette: &str) -> Result<Self, JsError> {
        let painter = Self { context, width, height, palette: serde_json::from_str(palette)? };
        painter.context.clear_rect(0.0, 0.0, width, height);
        painter.context.set_font(painter.color("font"));
        painter.context.set_text_baseline("middle");
        Ok(painter)
    }
}

impl Painter {
    fn color(&self, name: &str) -> &str {
        self.palette.get(name).map_or("gray", String::as_str)
    }

    pub fn rectangle(&self, color: &str, alpha: f64, [x, y, width, height]: [f64; 4]) {
        self.context.set_global_alpha(alpha);
        self.context.set_fill_style_str(self.color(color));
        self.context.fill_rect(x, y, width, height);
        self.context.set_global_alpha(1.0);
    }

    pub fn outline(&self, color: &str, [x, y, width, height]: [f64; 4]) {
        self.context.set_stroke_style_str(self.color(color));
        self.context.set_line_width(1.5);
        self.context.stroke_rect(x + 0.75, y + 0.75, (width - 1.5).max(0.5), height - 1.5);
    }

    /// `align` is `left`, `center` or `right`.
    pub fn text(&self, color: &str, align: &str, text: &str, x: f64, y: f64) {
        self.context.set_fill_style_str(self.color(color));
        self.context.set_text_align(align);
        let _ = self.context.fill_text(text, x, y);
    }

    pub fn width_of(&self, text: &str) -> f64 {
        self.context.measure_text(text).map_or(0.0, |metrics| metrics.width())
    }

    fn trace(&self, points: &[(f64, f64)]) {
        self.context.begin_path();
        points.iter().for_each(|&(x, y)| self.context.line_to(x, y));
    }

    pub fn line(&self, color: &str, points: &[(f64, f64)]) {
        self.trace(points);
        self.context.set_stroke_style_str(self.color(color));
        self.context.set_line_width(1.5);
        self.context.set_line_join("round");
        self.context.stroke();
    }

    /// Fills between the points and `base_y`.
    pub fn area(&self, color: &str, alpha: f64, points: &[(f64, f64)], base_y: f64) {
        let (Some(first), Some(last)) = (points.first(), points.last()) else { return };
        self.trace(points);
        self.context.line_to(last.0, base_y);
        self.context.line_to(first.0, base_y);
        self.context.set_global_alpha(alpha);
        self.context.set_fill_style_str(self.color(color));
        self.context.fill();
        self.context.set_global_alpha(1.0);
    }

    pub fn clipped(&self, [x, y, width, height]: [f64; 4], draw: impl FnOnce()) {
        self.context.save();
        self.context.begin_path();
        self.context.rect(x, y, width, height);
        self.context.clip();
        draw();
        self.context.restore();
    }
}

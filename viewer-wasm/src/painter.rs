//! Draws on a canvas with the page's colours, which are named as the CSS variables in `web/styles/base.css`.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use wasm_bindgen::prelude::*;
use web_sys::CanvasRenderingContext2d;

const LINE_WIDTH: f64 = 1.5;
const DOT_SIZE: f64 = 5.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub x: f64,
    pub y: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rect {
    pub x: f64,
    pub y: f64,
    pub width: f64,
    pub height: f64,
}

impl Rect {
    pub fn new(x: f64, y: f64, width: f64, height: f64) -> Self {
        Self { x, y, width, height }
    }
}

/// Which part of a text lies at its position.
#[derive(Clone, Copy)]
pub enum Align {
    Left,
    Center,
    Right,
}

/// The surface for one drawing. It is cleared on creation.
#[wasm_bindgen]
pub struct Painter {
    context: CanvasRenderingContext2d,
    pub(crate) width: f64,
    pub(crate) height: f64,
    palette: HashMap<String, String>,
    /// The context's fill colour and opacity. Setting one costs more than drawing a rectangle.
    fill_color: RefCell<String>,
    alpha: Cell<Option<f64>>,
}

#[wasm_bindgen]
impl Painter {
    /// `palette` is a JSON object that maps each colour's name, and `font`, to a CSS value.
    #[wasm_bindgen(constructor)]
    pub fn new(context: CanvasRenderingContext2d, width: f64, height: f64, palette: &str) -> Result<Self, JsError> {
        let (fill_color, alpha) = Default::default();
        let painter = Self { context, width, height, palette: serde_json::from_str(palette)?, fill_color, alpha };
        painter.context.clear_rect(0.0, 0.0, width, height);
        painter.context.set_font(painter.css_value("font"));
        painter.context.set_text_baseline("middle");
        Ok(painter)
    }
}

impl Painter {
    fn css_value(&self, name: &str) -> &str {
        self.palette.get(name).map_or("gray", String::as_str)
    }

    fn set_alpha(&self, alpha: f64) {
        if self.alpha.replace(Some(alpha)) != Some(alpha) {
            self.context.set_global_alpha(alpha);
        }
    }

    fn set_fill(&self, color: &str, alpha: f64) {
        self.set_alpha(alpha);
        if *self.fill_color.borrow() != color {
            self.context.set_fill_style_str(self.css_value(color));
            self.fill_color.replace(color.into());
        }
    }

    pub fn fill_rect(&self, color: &str, alpha: f64, rect: Rect) {
        self.set_fill(color, alpha);
        self.context.fill_rect(rect.x, rect.y, rect.width, rect.height);
    }

    /// The line lies inside the rectangle.
    pub fn stroke_rect(&self, color: &str, Rect { x, y, width, height }: Rect) {
        let inset = LINE_WIDTH / 2.0;
        self.set_alpha(1.0);
        self.context.set_stroke_style_str(self.css_value(color));
        self.context.set_line_width(LINE_WIDTH);
        self.context.stroke_rect(x + inset, y + inset, (width - LINE_WIDTH).max(0.5), height - LINE_WIDTH);
    }

    /// Marks a data point with a small square.
    pub fn dot(&self, color: &str, Point { x, y }: Point) {
        self.fill_rect(color, 1.0, Rect::new(x - DOT_SIZE / 2.0, y - DOT_SIZE / 2.0, DOT_SIZE, DOT_SIZE));
    }

    /// `y` is the middle of the text's height.
    pub fn text(&self, color: &str, align: Align, text: &str, x: f64, y: f64) {
        self.set_fill(color, 1.0);
        self.context.set_text_align(match align {
            Align::Left => "left",
            Align::Center => "center",
            Align::Right => "right",
        });
        let _ = self.context.fill_text(text, x, y);
    }

    pub fn text_width(&self, text: &str) -> f64 {
        self.context.measure_text(text).map_or(0.0, |metrics| metrics.width())
    }

    fn begin_path(&self, points: &[Point]) {
        self.context.begin_path();
        for point in points {
            self.context.line_to(point.x, point.y);
        }
    }

    pub fn line(&self, color: &str, points: &[Point]) {
        self.begin_path(points);
        self.set_alpha(1.0);
        self.context.set_stroke_style_str(self.css_value(color));
        self.context.set_line_width(LINE_WIDTH);
        self.context.set_line_join("round");
        self.context.stroke();
    }

    /// Fills between the points and `base_y`.
    pub fn area(&self, color: &str, alpha: f64, points: &[Point], base_y: f64) {
        let (Some(first), Some(last)) = (points.first(), points.last()) else { return };
        self.begin_path(points);
        self.context.line_to(last.x, base_y);
        self.context.line_to(first.x, base_y);
        self.set_fill(color, alpha);
        self.context.fill();
    }

    /// Keeps all that `draw` draws inside the rectangle.
    pub fn clipped(&self, rect: Rect, draw: impl FnOnce()) {
        self.context.save();
        self.context.begin_path();
        self.context.rect(rect.x, rect.y, rect.width, rect.height);
        self.context.clip();
        draw();
        self.context.restore();
        self.fill_color.take();
        self.alpha.take();
    }
}

package io.fourfold;

import java.time.Duration;

/** How values are written in the log. */
final class Text {
  private Text() {}

  /** Quotes and escapes text from outside, so that it cannot forge a line. */
  static String quote(Object value) {
    var quoted = new StringBuilder("\"");
    for (char c : String.valueOf(value).toCharArray()) {
      switch (c) {
        case '"', '\\' -> quoted.append('\\').append(c);
        case '\n' -> quoted.append("\\n");
        default -> quoted.append(isControl(c) ? String.format("\\u%04x", (int) c) : c);
      }
    }
    return quoted.append('"').toString();
  }

  /** To the millisecond and rounded up, as the server keeps it. */
  static String of(Duration time) {
    Duration rounded = time.plusNanos(999_999);
    return rounded.toMillisPart() == 0 ? rounded.toSeconds() + " s" : rounded.toMillis() + " ms";
  }

  static String group(String key, String group) {
    return "group " + quote(group) + " of " + quote(key);
  }

  private static boolean isControl(char c) {
    int type = Character.getType(c);
    return type == Character.CONTROL
        || type == Character.LINE_SEPARATOR
        || type == Character.PARAGRAPH_SEPARATOR;
  }
}

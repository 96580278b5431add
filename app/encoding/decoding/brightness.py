"""Choose the values of a deep image that become black and white, from that image alone.

A sensor fills only part of a file's 16 or 32 bits, and few files say which. Apart from the test for a widened 8-bit
picture, every step here is continuous in the bulk of the pixels, so that frames which differ little look alike.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float64]  # [pixels, channels], in reading order

# The share of pixels at each end that has no say: hot and dead pixels, a dead column of an 80-pixel sensor, a glint.
OUTLIER_SHARE = 0.02
# The factors by which 8 bits are widened to 16, 14, 12 and 10: by scaling, or by shifting.
FULL_WIDENINGS = (257, 256)
PARTIAL_WIDENINGS = (16383 / 255, 64, 4095 / 255, 16, 1023 / 255, 4)
MOST_COINCIDENCE = 1e-4  # the chance that a frame's few levels are all multiples of a small factor by accident
STUCK_SHARE = 0.002  # of pixels that may lie between those multiples. The soft edges of a drawing are more.
# Fractions are meant to run from 0 to 1, so a dark picture stays dark. Far below that they are in some other unit.
DARKEST_FRACTION, LARGEST_OTHER_UNIT = 1 / 32, 1 / 1024
# The width of a band as a share of its top: it is stretched fully below the first, and not at all above the second.
# A thermal scene is below 1/8, and nearly every photo above 1/3. Where the file states its depth, only a band that
# would be all but invisible is stretched.
NARROW_BAND, NARROW_STATED_BAND = (1 / 8, 1 / 3), (1 / 16, 1 / 8)
HEADROOM = 1.1  # so that the ends of a stretched band are not clipped
CENTRED_GAIN = 4  # a scene stretched this much has lost its own brightness anyway, and lies wholly around mid-grey
# The gap from the median up to white, as a share of the band below the median. A page's paper leaves next to none.
PAGE_TO_SCENE = (1 / 8, 1 / 2)
LEAST_WINDOW_IN_NOISE = 64  # standard deviations from black to white, which keeps noise at 4 greys
# The width of a band in standard deviations of its noise. Noise alone spans 4.1, and from 10 on it is surely a scene.
NOISE_TO_SCENE = (5, 10)
LOUDEST_NOISE_WHITE = 1023  # counts. Noise is dimmed no further, since what fills 10 bits is a texture.
MIDDLE_BEND_OF_NOISE = 1.7  # the mean of the middle half of |a - 2b + c|, for Gaussian noise of deviation 1
LARGEST_FLOAT_COUNT = 2**24  # every 32-bit float beyond this is whole, so being whole says nothing
FINEST_FRACTION = 2**-16  # of a float's value: differences smaller than this are taken for rounding


@dataclass(frozen=True)
class Window:
    black: float
    white: float


def choose_window(samples: Samples, *, is_float: bool, stated_white: float | None = None) -> Window:
    if not samples.any():
        return Window(0, stated_white or 255)
    low, high = _bulk(samples)
    bulk = samples[(samples >= low) & (samples <= high)]
    is_fraction = is_float and high <= 1
    is_whole = bool((bulk == bulk.round()).all())
    is_counts = not is_float or (is_whole and not is_fraction and max(high, -low) <= LARGEST_FLOAT_COUNT)
    if stated_white is None and low >= 0:
        if is_counts and (factor := _widening(bulk)):
            return Window(0, 255 * factor)
        if is_fraction and high > 1 / 256 and is_spaced_by(bulk * 65535, 257):
            return Window(0, 1)

    floor = min(low, 0) if stated_white is None else 0  # negative values, such as degrees Celsius, are lifted
    low, high, median = low - floor, high - floor, float(np.median(samples)) - floor
    noise = _noise(samples)
    finest_window = 255 if is_counts else max(high, abs(floor)) * FINEST_FRACTION  # a count is one grey at most
    scene = _ramp((high - low) / max(noise, finest_window / 255), *NOISE_TO_SCENE)
    quiet_window = LEAST_WINDOW_IN_NOISE * noise
    if stated_white is None:
        quiet_white = (1 - scene) * min(quiet_window, LOUDEST_NOISE_WHITE if is_counts else 1)
        white = max(_full_scale(high, is_counts), quiet_white, finest_window)
    else:
        white = stated_white

    # Stretch a narrow band around its median. A scene moves to mid-grey, so that its background is the same in every
    # frame. A flat frame, a white page and a frame of a stated depth keep their brightness.
    band_window = max(2 * HEADROOM * max(high - median, median - low), quiet_window, finest_window)
    narrow = NARROW_BAND if stated_white is None else NARROW_STATED_BAND
    narrowness = 1 - _ramp((high - low) / high, *narrow) if high > 0 else 0
    width = white * min(1, band_window / white) ** narrowness
    page = 1 - _ramp((white - median) / max(median - low, finest_window), *PAGE_TO_SCENE)
    centring = scene * (1 - page) * _ramp(white / width, 1, CENTRED_GAIN) if stated_white is None else 0
    median_grey = (1 - centring) * min(1, median / white) + centring / 2
    black = floor + median - median_grey * width
    return Window(black, black + width)


def is_spaced_by(values: Samples, step: float) -> bool:
    """Whether the values are multiples of `step`, rounded either way. Zeros prove nothing, and a few may be stuck."""
    values = values[values != 0]
    misses = np.abs(values - (values / step).round() * step) >= 1
    return bool(misses.sum() <= STUCK_SHARE * values.size)


def _bulk(samples: Samples) -> tuple[float, float]:
    """The lowest and the highest value, outliers aside."""
    ordered = np.sort(samples, axis=0)
    outliers = min(math.ceil(OUTLIER_SHARE * len(ordered)), (len(ordered) - 1) // 2)
    low, high = float(ordered[outliers].min()), float(ordered[-1 - outliers].max())
    if low == high == 0:  # a small object on pure black, which stays black whatever is chosen
        low, high = _bulk(samples[samples != 0][:, None])
        return min(low, 0), max(high, 0)
    return low, high


def _widening(bulk: Samples) -> float | None:
    """The factor by which these values were made from 8 bits, if they were."""
    levels = np.unique(bulk[bulk != 0])
    for factor in (*FULL_WIDENINGS, *PARTIAL_WIDENINGS):
        counts_per_multiple = 1 if factor == round(factor) else 2  # it may have been rounded either way
        is_provable = factor in FULL_WIDENINGS or (counts_per_multiple / factor) ** len(levels) < MOST_COINCIDENCE
        if is_provable and bulk.max() < 255 * factor + 1 and is_spaced_by(bulk, factor):
            return factor
    return None


def _full_scale(high: float, is_counts: bool) -> float:
    """The white of the even bit depth whose upper half holds `high`, and a slope from each depth to the next."""
    if is_counts:
        return max(256, _power_of_four_or_slope(high + 1)) - 1
    if high > 1:
        return _power_of_four_or_slope(high)
    if high >= LARGEST_OTHER_UNIT:
        return float(LARGEST_OTHER_UNIT ** (1 - _ramp(high, LARGEST_OTHER_UNIT, DARKEST_FRACTION)))
    return high or 1


def _power_of_four_or_slope(value: float) -> float:
    """On the slope, a frame gets darker only as fast as it got brighter below it."""
    power = 4.0 ** math.ceil(math.log2(value) / 2)
    return min(power, 4 * value**2 / power)


def _noise(samples: Samples) -> float:
    """The standard deviation of the noise, from how much neighbours bend. Slopes and the few edges do not count."""
    bends = np.sort(np.abs(np.diff(samples, 2, axis=0)), axis=None)
    quarter = len(bends) // 4
    return float(bends[quarter : len(bends) - quarter].mean()) / MIDDLE_BEND_OF_NOISE if len(bends) else 0


def _ramp(value: float, start: float, end: float) -> float:
    """0 up to `start`, 1 from `end` on, and even in the logarithm between them."""
    return math.log(min(max(value, start), end) / start) / math.log(end / start)

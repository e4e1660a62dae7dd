"""The published datasets' sizes and attributions, available without loading them."""

from typing import NamedTuple


class Size(NamedTuple):
    """A dataset's counts, or None if unknown. An edge stored in both directions counts twice."""

    nodes: int | None = None
    edges: int | None = None
    features: int | None = None
    classes: int | None = None


_ARXIV_DEGREE = Size(169_343, 2_315_598, 128, 40)

SIZES_BY_CREDIT = {
    "Wu, Pan, Zhou, Chang and Zhu: UDA-GCN, 2020; from AMiner": {
        "acm": Size(7_410, 22_270, 7_537, 6),
        "dblp": Size(5_578, 14_682, 7_537, 6),
    },
    "Ribeiro, Saverese and Figueiredo: struc2vec, 2017": {
        "usa": Size(1_190, 13_599, 32, 4),
        "europe": Size(399, 5_995, 32, 4),
        "brazil": Size(131, 1_074, 32, 4),
    },
    "Rozemberczki, Allen and Sarkar: MUSAE, 2019": {
        "twitch-de": Size(9_498, 153_138, 3_170, 2),
        "twitch-en": Size(7_126, 35_324, 3_170, 2),
        "twitch-es": Size(4_648, 59_382, 3_170, 2),
        "twitch-fr": Size(6_549, 112_666, 3_170, 2),
        "twitch-pt": Size(1_912, 31_299, 3_170, 2),
        "twitch-ru": Size(4_385, 37_304, 3_170, 2),
    },
    "Traud, Mucha and Porter: Social Structure of Facebook Networks, 2011": {
        "facebook-amherst41": Size(2_235, 181_908, 6, 2),
        "facebook-bingham82": Size(10_004, 725_788, 6, 2),
        "facebook-brandeis99": Size(3_898, 275_134, 6, 2),
        "facebook-brown11": Size(8_600, 769_052, 6, 2),
        "facebook-caltech36": Size(769, 33_312, 6, 2),
        "facebook-carnegie49": Size(6_637, 499_934, 6, 2),
        "facebook-cornell5": Size(18_660, 1_581_554, 6, 2),
        "facebook-duke14": Size(9_895, 1_012_884, 6, 2),
        "facebook-johnshopkins55": Size(5_180, 373_172, 6, 2),
        "facebook-penn94": Size(),
        "facebook-princeton12": Size(6_596, 586_640, 6, 2),
        "facebook-texas80": Size(),
        "facebook-washu32": Size(7_755, 735_082, 6, 2),
        "facebook-yale4": Size(8_578, 810_900, 6, 2),
    },
    "Hu et al.: Open Graph Benchmark, 2020; Arxiv is ODC-BY": {
        "ogbn-arxiv": Size(169_343, 1_166_243, 128, 40),
        "arxiv-time-1": Size(4_980, 6_103, 128, 40),
        "arxiv-time-2": Size(12_974, 21_090, 128, 40),
        "arxiv-time-3": Size(41_125, 102_316, 128, 40),
        "arxiv-time-4": Size(90_941, 374_839, 128, 40),
        "arxiv-time-5": Size(169_343, 1_166_243, 128, 40),
        "arxiv-degree": _ARXIV_DEGREE,
        "arxiv-degree-source": _ARXIV_DEGREE,
        "arxiv-degree-target": _ARXIV_DEGREE,
        "ogbn-products": Size(),
        "ogbn-papers100m": Size(),
    },
    "Weber et al.: the Elliptic data set, 2019": {"elliptic": Size(203_769, 234_355, 165, 2)},
    "Shen, Dai, Chung, Lu and Choi: ACDNE, 2020; from AMiner": {
        "acmv9": Size(9_360, 31_158, 6_775, 5),
        "dblpv7": Size(5_484, 16_247, 6_775, 5),
        "citationv1": Size(),
    },
    "Likhobaba, Pavlichenko and Ustalov: Toloker Graph, 2023, CC BY 4.0; Platonov et al., 2023": {
        "tolokers-source": Size(6_513, 248_211, 6, 2),
        "tolokers-target": Size(5_245, 76_072, 6, 2),
    },
}

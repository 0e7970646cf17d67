from .api import Result as Result
from .api import load_dataset as load_dataset
from .api import score as score
from .api import train as train
from .api import training_counts as training_counts
from .data.scenes import Dataset as Dataset
from .data.statistics import Counts as Counts
from .errors import InputError as InputError
from .inference.drawing import draw as draw
from .inference.model import Model as Model
from .inference.scene_graph import SceneGraph as SceneGraph
from .methods.bayes.rule import Bayes as Bayes
from .methods.camodule.module import CAModule as CAModule
from .methods.eicr.objective import EICR as EICR
from .methods.objective import Objective as Objective
from .methods.relabeller import Relabeller as Relabeller
from .methods.rule import Rule as Rule
from .methods.sampler import Sampler as Sampler
from .models.backbones.base import Backbone as Backbone
from .models.backbones.base import Context as Context
from .models.head import Head as Head
from .models.head import PairOutput as PairOutput

CORE_VERSION: int

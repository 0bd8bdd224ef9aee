_target_: lae.data.mnist.Mnist
folder: MNIST
root: ${oc.env:LAE_DATA_DIR,null} # null is your cache folder

"""A fake vision model, which finds each target in a screenshot by its colour."""

import base64
import io

from PIL import Image, ImageChops

from mapae.testing import call


def picture(image):
    return Image.open(io.BytesIO(base64.b64decode(image.data))).convert("RGB")


def box_of(shot, colour):
    red, green, blue = ImageChops.difference(shot, Image.new("RGB", shot.size, colour)).split()
    distance = ImageChops.lighter(ImageChops.lighter(red, green), blue)
    return distance.point(lambda value: 255 * (value < 3)).getbbox()


def clicking_model(*steps, pixels=False, qwen=False):
    """Returns a script that takes a screenshot, does each step and then answers.

    A step is a colour to click, or a reply to give as it is.
    """

    def script(request):
        turn = sum(message.role == "assistant" for message in request.messages)
        if not turn:
            return call("computer_use", action="screenshot") if qwen else call("screenshot")
        step = steps[turn - 1] if turn <= len(steps) else "Finished."
        if not (isinstance(step, str) and step.startswith("#")):
            return step
        shot = picture([image for message in request.messages for image in message.images][-1])
        left, top, right, bottom = box_of(shot, step)
        x, y = (left + right) // 2, (top + bottom) // 2
        if not pixels:
            x, y = round(x * 1000 / shot.width), round(y * 1000 / shot.height)
        if qwen:
            return call("computer_use", action="left_click", coordinate=[x, y])
        return call("click", x=x, y=y)

    return script
